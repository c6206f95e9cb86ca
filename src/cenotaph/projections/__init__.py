"""State derived from the log, which forgets when the log does."""
