"""Store fixtures for every backend."""
