"""Agent frameworks on the log. Each needs its extra."""
