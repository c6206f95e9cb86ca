"""Commands that run the service and manage its tokens."""

import click

COMMANDS: list[click.Command] = []
