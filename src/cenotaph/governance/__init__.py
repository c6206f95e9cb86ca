"""From intent to decision to contract to evidence, for agents' tools and for Cenotaph's own operations."""
