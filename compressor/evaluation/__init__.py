"""How well a model learns from each kind of symbols."""
