"""Takes a URL apart. Only `Address.name`, which holds no secret, is ever shown or stored."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from lpel.errors import OptionError

# How long a server may take to answer when a job starts.
CONNECT_SECONDS = 5.0

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
_SECRET = re.compile(r"passw|secret|token$|key\.pem|jaas|oauthbearer\.config|user\.info")
_PORT = r":\d{1,5}"
_HOST = rf"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?:{_PORT})?"
# No host, or the folder of a Unix socket.
_LOCAL = re.compile(rf"(?:%2[fF][\w.%-]+)?(?:{_PORT})?")

S = TypeVar("S", bound=msgspec.Struct)


@dataclass(frozen=True)
class Address:
    scheme: str
    hosts: str
    path: str
    user: str = field(repr=False)
    password: str = field(repr=False)
    query: dict[str, str] = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.scheme}://{self.hosts}/{self.path}"


def scheme_of(text: str) -> str:
    """Empty for a path."""
    found = _SCHEME.match(text)
    return found[1].lower() if found else ""


def parse(url: str, *, may_listen: bool = False, may_lack_host: bool = False) -> Address:
    """Unlike `urlsplit`, this keeps MQTT's "#", and never takes part of a password for the host or path.

    An address to listen on may be just a port.
    """
    scheme = scheme_of(url)
    credentials, _, rest = url[len(scheme) + 3 :].rpartition("@")
    rest, _, query = rest.partition("?")
    hosts, _, path = rest.partition("/")
    is_known = re.fullmatch(rf"{_HOST}(?:,{_HOST})*", hosts) or (may_listen and re.fullmatch(_PORT, hosts))
    if re.search(r"\?.*=", credentials) or not (is_known or (may_lack_host and _LOCAL.fullmatch(hosts))):
        raise OptionError(
            f"cannot make out the host of the {scheme}:// URL. Its form is "
            f"{scheme}://[user:password@]host[:port]/path[?option=value], with %40 for any other @."
        )
    user, _, password = credentials.partition(":")
    return Address(scheme, hosts, unquote(path), unquote(user), unquote(password), options_in(query))


def options_in(query: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return {unquote(name): unquote(value) for name, _, value in pairs}


def settings_of(kind: type[S], given: Mapping[str, Any], name: str) -> S:
    """Values may be text, as in a URL."""
    if unknown := given.keys() - set(kind.__struct_fields__):
        known = ", ".join(kind.__struct_fields__)
        raise OptionError(f"{min(unknown)} is not an option for {name}. Its options are {known}.")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise OptionError(f"a bad option for {name}: {str(error).replace('$.', '')}") from None


def secrets_in(config: Mapping[str, Any]) -> list[object]:
    """The values that must not be shown, among a library's options."""
    found = [value for name, value in config.items() if _SECRET.search(name)]
    # "user:password"
    return found + [str(value).partition(":")[2] for name, value in config.items() if "user.info" in name]


def without(secrets: Iterable[object], text: object) -> str:
    """A library's message, in case it quotes what it was given."""
    shown = str(text)
    for secret in filter(None, secrets):
        shown = shown.replace(str(secret), "***")
    return shown
