"""A client of the service, and the description of the API that both are built from."""

from cenotaph.client.front import Client
from cenotaph.client.wire import Withheld

__all__ = ["Client", "Withheld"]
