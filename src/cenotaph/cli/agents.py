"""Commands for agent runs."""

import click

COMMANDS: list[click.Command] = []
