"""Input files of every format, read as shares of JSON records."""
