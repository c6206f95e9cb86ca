"""Setting Vault up for Cenotaph: the mounts, their settings and the ACL policies."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

import hvac
from hvac.exceptions import InvalidPath, InvalidRequest

from cenotaph import files
from cenotaph.errors import AccessDeniedError
from cenotaph.keys import vault_mounts
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_client import VaultClient, reason
from cenotaph.keys.vault_mounts import Mount, Mounts

ROLES = ("reader", "writer", "eraser", "approver", "auditor", "admin", "backup")


class _Step(NamedTuple):
    command: str
    run: Callable[[hvac.Client], object]


def policies(settings: VaultSettings) -> dict[str, str]:
    """Return the shipped policies by name, for this mount prefix."""
    folder = files.shipped("keyvault") / "policies"
    return {
        f"{settings.mount}-{role}": (folder / f"{role}.hcl").read_text().replace("cenotaph-", f"{settings.mount}-")
        for role in ROLES
    }


def bootstrap(settings: VaultSettings, environ: Mapping[str, str] = os.environ) -> bool:
    """Create whatever is missing or wrong, and say whether anything was.

    Policies that the token may not read are taken on trust.

    Raises:
        AccessDeniedError: There is work left that this token may not do.
        InputError: Another engine is mounted at one of the paths. Nothing was changed.
    """
    with closing(VaultClient(settings, environ)) as client:
        try:
            steps = [*_mount_steps(client, settings), *_policy_steps(client, settings)]
        except AccessDeniedError as error:
            raise AccessDeniedError(f"{error}. If Vault is not set up yet, {vault_mounts.SET_UP}") from error
        for done, step in enumerate(steps):
            try:
                client.call(f"run `{step.command}`", step.run)
            except AccessDeniedError as error:
                left = "".join(f"\n  {each.command}" for each in steps[done:])
                raise AccessDeniedError(
                    f"Vault is not fully set up, and this token may not finish it; "
                    f"{vault_mounts.SET_UP}, or have an administrator run:{left}"
                ) from error
        return bool(steps)


def _mount_steps(client: VaultClient, settings: VaultSettings) -> Iterator[_Step]:
    for mount in Mounts.of(settings):
        exists = vault_mounts.exists(client, mount)
        if not exists:
            yield _Step(f"vault secrets enable -path={mount.path} {mount.engine}", partial(_enable, mount))
        if mount.config and not (exists and vault_mounts.is_configured(client, mount)):
            yield _Step(vault_mounts.configure_command(mount), partial(_configure, mount))


def _policy_steps(client: VaultClient, settings: VaultSettings) -> Iterator[_Step]:
    for role, (name, rules) in zip(ROLES, policies(settings).items(), strict=True):
        try:
            installed = client.call("read policies", partial(_read_policy, name))
        except AccessDeniedError:
            continue
        if installed != rules:
            source = f"sed s/cenotaph-/{settings.mount}-/ keyvault/policies/{role}.hcl"
            yield _Step(f"{source} | vault policy write {name} -", partial(_write_policy, name, rules))


def _enable(mount: Mount, vault: hvac.Client) -> None:
    try:
        vault.sys.enable_secrets_engine(mount.engine, mount.path, description="Cenotaph")
    except InvalidRequest as error:
        # By a concurrent set-up, or by an attempt whose answer was lost.
        if f"already in use at {mount.path}/" not in reason(error):
            raise


def _configure(mount: Mount, vault: hvac.Client) -> None:
    vault.secrets.kv.v2.configure(mount_point=mount.path, **mount.config)


def _read_policy(name: str, vault: hvac.Client) -> str | None:
    try:
        return str(vault.sys.read_acl_policy(name)["data"]["policy"])  # type: ignore[no-untyped-call]
    except InvalidPath:
        return None


def _write_policy(name: str, rules: str, vault: hvac.Client) -> None:
    vault.sys.create_or_update_acl_policy(name, rules)
