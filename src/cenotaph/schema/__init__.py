"""Typed events, the fields in them that are personal, and the steps that bring old versions up to date."""
