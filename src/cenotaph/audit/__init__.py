"""Verification, checkpoints, and evidence that stands without the store."""
