"""The commands: flags in, one call to a job out."""
