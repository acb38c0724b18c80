"""Many shards at once: on this machine, on Slurm or on Ray."""
