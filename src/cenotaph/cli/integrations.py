"""The MCP server and the live view."""

import click

COMMANDS: list[click.Command] = []
