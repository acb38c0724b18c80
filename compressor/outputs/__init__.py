"""The output folder: its names, manifests, checkpoints and recipe. Nothing else writes there."""
