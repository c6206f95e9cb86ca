"""The `cenotaph` command. It only translates, and each command imports what it needs when it runs."""

import gc
from pathlib import Path

import click
from click.core import ParameterSource

from cenotaph.cli.common import Place, Service
from cenotaph.cli.group import Group


@click.group(
    cls=Group,
    sections={
        "Events": "log schema consumers",
        "For the compliance officer": "requests subjects privacy holds retention",
        "For auditors": "audit",
        "Approvals and policies": "approvals policy governance",
        "Agent runs": "agents integrations",
        "Running a store": "demo operations backups service",
    },
    endless={"demo", "mcp", "observe", "serve"},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done; 1 verification failed or action denied; 2 bad usage or input; 3 not done yet; "
    "4 database, key store or service unavailable; 5 no such store, subject, stream or record.",
)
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
@click.option(
    "--url",
    envvar="CENOTAPH_URL",
    metavar="URL",
    help="Use the service here, in place of a folder.  [env: CENOTAPH_URL]",
)
@click.option(
    "--token-file",
    envvar="CENOTAPH_TOKEN_FILE",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Holds the token for --url, if CENOTAPH_TOKEN does not.  [env: CENOTAPH_TOKEN_FILE]",
)
@click.version_option(package_name="cenotaph")
@click.pass_context
def main(context: click.Context, home: Path, tenant: str, url: str | None, token_file: Path | None) -> None:
    """An event store for AI-agent logs that can prove nothing was changed and still forget a person.

    \b
    Examples, of which each command's --help has more:
      cenotaph init
      cenotaph import conversations.jsonl
      cenotaph forget ada@example.org --reason "Art. 17 request"
      cenotaph verify
    """
    # Imports and pages of events are many objects and no garbage, which the collector would search again and again.
    gc.set_threshold(50_000)
    source = context.get_parameter_source
    if source("home") is ParameterSource.COMMANDLINE:
        if source("url") is ParameterSource.COMMANDLINE:
            raise click.UsageError("give either --home or --url")
        url = None
    named = None if source("tenant") is ParameterSource.DEFAULT else tenant
    context.obj = Place(home, tenant, None if url is None else Service(url, token_file, named))
