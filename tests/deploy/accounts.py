"""Database accounts under the shipped roles."""

import secrets

from tests.servers import CHECKOUT

DEPLOY = CHECKOUT / "deploy"


def account(site, role):
    """Apply deploy/roles.sql to a site's database, and return the URL of a new account that has only this role."""
    name = f"{role}_{secrets.token_hex(4)}"
    site.sql((DEPLOY / "roles.sql").read_text())
    site.sql(f"CREATE ROLE {name} LOGIN IN ROLE cenotaph_{role}")
    return site.url.replace("//postgres@", f"//{name}@")


def home_of(site, role):
    """Another home for a site's store, from which the database is reached with only this role."""
    home = site.folder / f"home-{role}"
    home.mkdir()
    settings = (site.home / "cenotaph.toml").read_text().replace(site.url, account(site, role))
    (home / "cenotaph.toml").write_text(settings)
    (home / "ledger").symlink_to(site.home / "ledger")
    return home
