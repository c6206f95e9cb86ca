"""Forgetting, and making it last through restores."""
