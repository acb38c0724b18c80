"""The byte model: its checkpoints, and the ways to run it."""
