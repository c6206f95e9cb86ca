"""The log as tools for an agent, over the Model Context Protocol."""

from cenotaph.extras import extra

with extra("mcp"):
    from cenotaph.integrations.mcp.server import create_server

__all__ = ["create_server"]
