"""The `cenotaph` command. It only translates, and each command imports what it needs when it runs."""

from pathlib import Path

import click

from cenotaph.cli import (
    agents,
    audit,
    consumers,
    demo,
    governance,
    integrations,
    log,
    operations,
    policy,
    privacy,
    requests,
    retention,
    schema,
    service,
    subjects,
)
from cenotaph.cli.common import Group, Place


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--home",
    envvar="CENOTAPH_HOME",
    default=".cenotaph",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The store's folder.  [env: CENOTAPH_HOME; default: ./.cenotaph]",
)
@click.option(
    "--tenant",
    envvar="CENOTAPH_TENANT",
    default="default",
    metavar="NAME",
    help="Whose log to use.  [env: CENOTAPH_TENANT]",
)
@click.version_option(package_name="cenotaph")
@click.pass_context
def main(context: click.Context, home: Path, tenant: str) -> None:
    """An event store for AI-agent logs that can prove nothing was changed and still forget a person.

    \b
    Examples:
      cenotaph init
      cenotaph import conversations.jsonl
      cenotaph forget ada@example.org --reason "Art. 17 request"
      cenotaph verify

    \b
    Exit codes: 0 done; 1 verification failed or action denied; 2 bad usage or input;
    3 not done; 4 database or key store unavailable; 5 no such subject, stream or record.
    """
    context.obj = Place(home, tenant)


for _module in (
    operations,
    log,
    privacy,
    requests,
    subjects,
    retention,
    audit,
    governance,
    policy,
    schema,
    consumers,
    agents,
    integrations,
    service,
    demo,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
