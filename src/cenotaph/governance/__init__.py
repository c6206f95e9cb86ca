"""From intent to decision to contract to evidence, for agents' tools and for Cenotaph's own operations."""

SHIPPED = ("embedded", "four-eyes")
"""The policy sets that come with Cenotaph."""
