"""Training a model, with its prior and codebook."""
