"""Work on files: shards, checkpoints, manifests, merging and checking."""
