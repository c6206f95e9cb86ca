"""Appending, reading, sealing and naming."""
