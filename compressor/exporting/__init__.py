"""entropy-window export: ids in the files that trainers read."""
