"""A state store's address: a SQLite file, or a schema of a PostgreSQL database."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from urllib.parse import quote, unquote

from rocky_engine.errors import UsageError
from rocky_engine.paths import expand_home

STORE_NAME = ".rocky-state.db"
NAMESPACES_FOLDER = ".rocky-state"
NAMESPACE = re.compile(r"\w[\w.-]*")

_DEFAULT_SCHEMA = "rocky_state"
_DEFAULT_TIMEOUT = "30"
_MAX_NAME_BYTES = 63  # PostgreSQL cuts a longer name short, and two namespaces would then meet
# One slash is what `Path` leaves of two.
_SCHEME = re.compile(r"\s*postgres(ql)?(\+\w+)?://?", re.IGNORECASE)
_HOST = r"(\[[\w:.%]+\]|[\w.%-]*)(:\d{1,5})?"
_SECRETS = ("password", "sslpassword")
_NAMES = ("schema", "namespace")
_OWN = (*_NAMES, "timeout")
# Any other name may be the rest of a password that holds an `&`, so it is never repeated.
_DRIVER = """
    application_name channel_binding connect_timeout dbname gssencmode host hostaddr keepalives
    keepalives_count keepalives_idle keepalives_interval krbsrvname options passfile port
    require_auth service sslcert sslcrl sslkey sslmode sslnegotiation sslrootcert sslsni
    target_session_attrs tcp_user_timeout user
"""

_Pairs = tuple[tuple[str, str], ...]

_VARIABLE = "ROCKY_INTERNAL_STORE_SECRETS"


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    """As text it is the same address without its password, and so safe to show and to save."""

    server: str  # user@host:port, as it was written
    database: str
    parameters: _Pairs = ()
    secrets: _Pairs = field(default=(), compare=False)

    def __str__(self) -> str:
        return self._text(self.parameters)

    def __repr__(self) -> str:
        return f"PostgresUrl({str(self)!r})"

    @property
    def for_driver(self) -> str:
        """What libpq understands of it. The secrets are passed beside it."""
        return self._text(pair for pair in self.parameters if pair[0] not in _OWN)

    @property
    def schema(self) -> str:
        given = dict(self.parameters)
        schema = given.get("schema", _DEFAULT_SCHEMA)
        return f"{schema}__{given['namespace']}" if "namespace" in given else schema

    @property
    def timeout(self) -> int:
        """Seconds to wait for a connection, and for each answer."""
        return int(dict(self.parameters).get("timeout", _DEFAULT_TIMEOUT))

    def in_namespace(self, namespace: str) -> "PostgresUrl":
        parameters = dict(self.parameters) | {"namespace": namespace}
        return _checked(replace(self, parameters=tuple(sorted(parameters.items()))))

    def _text(self, parameters: Iterable[tuple[str, str]]) -> str:
        query = "&".join(f"{name}={quote(value)}" for name, value in parameters)
        return f"postgresql://{self.server}/{self.database}{'?' if query else ''}{query}"


StoreAddress = Path | PostgresUrl


def parse_address(given: "str | PathLike[str] | PostgresUrl") -> StoreAddress:
    """A URL, or else a path just as it was written. No error repeats the text."""
    if isinstance(given, PostgresUrl):
        return given
    text = fspath(given)
    if scheme := _SCHEME.match(text):
        return _parse_url(text[scheme.end() :].strip())
    if "://" in text or re.search(r"(^|\s)password\s*=", text):
        raise _malformed("it is neither a file nor a postgresql:// URL")
    return Path(text)


def anchored(address: StoreAddress, folder: Path | None = None) -> StoreAddress:
    """A path made absolute, from `folder` or the working directory. A URL needs nothing."""
    if isinstance(address, PostgresUrl):
        return address
    return ((folder or Path()) / expand_home(address)).absolute()


def with_password(address: StoreAddress, known: Iterable[StoreAddress | None]) -> StoreAddress:
    """Give a URL that was saved as text the password of a known one for that user and server."""
    if isinstance(address, PostgresUrl) and not address.secrets:
        for other in known:
            if (
                isinstance(other, PostgresUrl)
                and other.secrets
                and _login(other) == _login(address)
            ):
                return replace(address, secrets=other.secrets)
    return address


def _login(url: PostgresUrl) -> tuple[str, _Pairs]:
    """Parameters can name another host, or turn encryption off."""
    return url.server, tuple(pair for pair in url.parameters if pair[0] not in _OWN)


def _parse_url(text: str) -> PostgresUrl:
    location, _, query = text.partition("?")
    authority, _, database = location.partition("/")
    login, _, hosts = authority.rpartition("@")
    user, _, password = login.partition(":")
    if "@" in database + query or not re.fullmatch(rf"{_HOST}(,{_HOST})*", hosts):
        raise _malformed("its host, port or password cannot be told apart")
    if re.search(r"[&=/]", database):
        raise _malformed("its parameters do not start with a ?")
    given = {"password": unquote(password)} if password else {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or name not in (*_SECRETS, *_OWN, *_DRIVER.split()):
            raise _malformed("it has a parameter that is not known")
        given[name] = unquote(value)
    if not "".join([text, *given.values()]).isprintable():
        raise _malformed("it holds a control character, or is not UTF-8")
    if not re.fullmatch(r"[1-9][0-9]{0,4}", given.get("timeout", _DEFAULT_TIMEOUT)):
        raise _malformed("its timeout is not a number of seconds from 1 to 99999")
    secrets = tuple((name, given.pop(name)) for name in _SECRETS if name in given)
    server = f"{user.replace('@', '%40')}@{hosts}" if user else hosts
    return _checked(PostgresUrl(server, database, tuple(sorted(given.items())), secrets))


def _checked(url: PostgresUrl) -> PostgresUrl:
    names = [value for name, value in url.parameters if name in _NAMES]
    if not all(map(NAMESPACE.fullmatch, names)) or len(url.schema.encode()) > _MAX_NAME_BYTES:
        raise UsageError(
            f"{url.schema!r} is not a valid name for the state store's schema",
            hint=f"use at most {_MAX_NAME_BYTES} letters, digits, _, - and .",
        )
    return url


def _malformed(reason: str) -> UsageError:
    return UsageError(
        f"the state store's address is not valid: {reason}",
        hint="write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any "
        "@ / ? & or % in the password",
    )


def secrets_for_child(store: StoreAddress) -> dict[str, str]:
    return {_VARIABLE: json.dumps(store.secrets)} if isinstance(store, PostgresUrl) else {}


def with_parents_secrets(store: StoreAddress | None) -> StoreAddress | None:
    handed = os.environ.pop(_VARIABLE, None)
    if handed and isinstance(store, PostgresUrl):
        return replace(store, secrets=tuple((name, value) for name, value in json.loads(handed)))
    return store
