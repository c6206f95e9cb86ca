"""A client of the service, and the description of the API that both are built from."""

from cenotaph.client.front import Client

__all__ = ["Client"]
