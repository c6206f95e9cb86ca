"""Agent runs: recording, resuming and explaining them from the log."""
