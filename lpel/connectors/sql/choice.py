"""Finds the database that a URL stands for."""

from __future__ import annotations

from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from lpel.connectors.address import options_in, parse, scheme_of, settings_of
from lpel.connectors.sql.database import Database
from lpel.errors import OptionError

S = TypeVar("S", bound=msgspec.Struct)


def database_at(
    url: str, format: str | None, given: dict[str, Any], kind: type[S], *, writes: bool
) -> tuple[Database, S]:
    """Also gives the settings, from the URL and from `given`."""
    if format is not None:
        raise OptionError("a database takes no format")
    database: Database
    if scheme_of(url) == "sqlite":
        from lpel.connectors.sql.sqlite import Sqlite

        path, _, query = url[len("sqlite://") :].partition("?")
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise OptionError("a SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute.db")
        database, own = Sqlite(unquote(path[1:]), writes=writes), options_in(query) | given
    else:
        from lpel.connectors.sql.postgres import Postgres

        address = parse(url, may_lack_host=True)
        others = address.query | given
        own = {name: others.pop(name) for name in kind.__struct_fields__ if name in others}
        database = Postgres(address, others)
    return database, settings_of(kind, own, database.name)
