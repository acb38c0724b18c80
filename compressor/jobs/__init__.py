"""The commands that write outputs: what each will do, its stage, and the loop of one shard."""
