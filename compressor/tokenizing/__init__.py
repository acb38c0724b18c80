"""Tokenizer: the ids of a model, its prompts and output, and its files in a checkpoint."""
