"""The database of our own Prefect server. The user's is never opened for writing: a server migrates it."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from polyfuse.flows import FLOWS

_OWN, _USERS = "polyfuse.db", "prefect.db"


def database_settings(home: Path) -> dict[str, str]:
    """Return environment variables, which outrank a profile. Prefect knows the URL under two names."""
    url = f"sqlite+aiosqlite:///{home / _OWN}"
    return {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url, "PREFECT_API_DATABASE_CONNECTION_URL": url}


def adopt_released_database(home: Path) -> None:
    """Release 0.1.0 kept its runs and schedules in Prefect's database. Copy that, if it has no others."""
    if (home / _OWN).exists() or not (home / _USERS).exists():
        return
    address = f"{(home / _USERS).absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as users:
        flows = {name for (name,) in users.execute("SELECT name FROM flow")}
        if flows and flows <= set(FLOWS):
            with closing(sqlite3.connect(draft := home / f".{_OWN}")) as own:
                users.backup(own)
            draft.replace(home / _OWN)
