"""A state store's address: a SQLite file, or a schema of a PostgreSQL database."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from urllib.parse import parse_qsl, quote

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
_MAX_PORT = 65535
_SECRETS = ("password", "sslpassword")
_NAMES = ("schema", "namespace")
_OWN_PARAMETERS = (*_NAMES, "timeout")
# Any other name may be the rest of a password that holds an `&`, so it is never repeated.
_LIBPQ_PARAMETERS = """
    application_name channel_binding connect_timeout dbname gssencmode host hostaddr keepalives
    keepalives_count keepalives_idle keepalives_interval krbsrvname options passfile port
    require_auth service sslcert sslcrl sslkey sslmode sslnegotiation sslrootcert sslsni
    target_session_attrs tcp_user_timeout user
"""

_Pairs = tuple[tuple[str, str], ...]

_SECRETS_VARIABLE = "ROCKY_INTERNAL_STORE_SECRETS"


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    """A store on PostgreSQL. Its `str` has no password, so it is safe to show and to save."""

    location: str  # postgresql://user@host:port/database
    parameters: _Pairs = ()
    secrets: _Pairs = field(default=(), compare=False)

    def __str__(self) -> str:
        return self._text(self.parameters)

    def __repr__(self) -> str:
        return f"PostgresUrl({str(self)!r})"

    @property
    def for_driver(self) -> str:
        """Return the URL for libpq, without our own parameters and without the secrets."""
        return self._text(pair for pair in self.parameters if pair[0] not in _OWN_PARAMETERS)

    @property
    def schema(self) -> str:
        given = dict(self.parameters)
        schema = given.get("schema", _DEFAULT_SCHEMA)
        return f"{schema}__{given['namespace']}" if "namespace" in given else schema

    @property
    def timeout(self) -> int:
        """Return the seconds to wait for a connection, and for each answer."""
        return int(dict(self.parameters).get("timeout", _DEFAULT_TIMEOUT))

    def in_namespace(self, namespace: str) -> "PostgresUrl":
        parameters = dict(self.parameters) | {"namespace": namespace}
        return _checked(replace(self, parameters=tuple(sorted(parameters.items()))))

    def _text(self, parameters: Iterable[tuple[str, str]]) -> str:
        query = "&".join(f"{name}={quote(value)}" for name, value in parameters)
        return f"{self.location}?{query}" if query else self.location


StoreAddress = Path | PostgresUrl


def parse_address(given: "str | PathLike[str] | PostgresUrl") -> StoreAddress:
    """Return a URL, or else a path as written. No error repeats the text, which may be secret."""
    if isinstance(given, PostgresUrl):
        return given
    text = fspath(given)
    if scheme := _SCHEME.match(text):
        return _parse_url(text[scheme.end() :].strip())
    if "://" in text or re.search(r"(^|\s)password\s*=", text):
        raise _malformed("it is neither a file nor a postgresql:// URL")
    return Path(text)


def anchored(address: StoreAddress, folder: Path | None = None) -> StoreAddress:
    """Return a path made absolute from `folder` or the working directory, or a URL as it is."""
    if isinstance(address, PostgresUrl):
        return address
    return ((folder or Path()) / expand_home(address)).absolute()


def with_password(address: StoreAddress, known: Iterable[StoreAddress | None]) -> StoreAddress:
    """Return a saved URL with the password of a known one for the same user and server."""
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
    """Return what decides who gets the password. A parameter can name another host, or no TLS."""
    user_and_server = url.location.split("/")[2]
    return user_and_server, tuple(pair for pair in url.parameters if pair[0] not in _OWN_PARAMETERS)


def _parse_url(text: str) -> PostgresUrl:
    """Return the URL whose text after `://` this is.

    A password that is not percent-encoded can spill into the parts that are shown. So whatever
    looks like that is refused, and SQLAlchemy's errors, which quote the text, are not passed on.
    """
    from sqlalchemy import URL, make_url  # slow to import, and `rocky compile` never needs it

    location, _, query = text.partition("?")
    try:
        # Without the escape, SQLAlchemy would end the password at the first @.
        url = make_url("postgresql://" + re.sub("@(?=.*@)", "%40", location))
    except ValueError:
        url = None
    if url is None or re.search(r"[/?].*@", text) or (url.port or 0) > _MAX_PORT:
        raise _malformed("its host, port or password cannot be told apart")
    if re.search("[&=]", location.rpartition("@")[2]):
        raise _malformed("its parameters do not start with a ?")
    given = {"password": url.password} if url.password else {}
    # As in libpq, a + is no space. An empty `namespace=` must be refused, and not dropped.
    given |= parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)
    if given.keys() - {*_SECRETS, *_OWN_PARAMETERS, *_LIBPQ_PARAMETERS.split()}:
        raise _malformed("it has a parameter that is not known")
    if not "".join([text, *given.values()]).isprintable():
        raise _malformed("it holds a control character, or is not UTF-8")
    if not re.fullmatch(r"[1-9][0-9]{0,4}", given.get("timeout", _DEFAULT_TIMEOUT)):
        raise _malformed("its timeout is not a number of seconds from 1 to 99999")
    secrets = tuple((name, given.pop(name)) for name in _SECRETS if name in given)
    shown = URL.create(
        "postgresql", url.username or None, None, url.host, url.port, url.database or ""
    )
    escaped = str(shown).replace(" ", "%20")  # libpq refuses a space
    return _checked(PostgresUrl(escaped, tuple(sorted(given.items())), secrets))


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
    """Return the variables that pass a store's password to a child, unseen by `ps`."""
    return {_SECRETS_VARIABLE: json.dumps(store.secrets)} if isinstance(store, PostgresUrl) else {}


def with_parents_secrets(store: StoreAddress | None) -> StoreAddress | None:
    """Return the store with the password that `secrets_for_child` passed to this process."""
    handed = os.environ.pop(_SECRETS_VARIABLE, None)
    if handed and isinstance(store, PostgresUrl):
        return replace(store, secrets=tuple((name, value) for name, value in json.loads(handed)))
    return store
