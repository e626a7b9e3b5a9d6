"""Connections to PostgreSQL that never wait for ever, and what their failures mean."""

import math
import socket
import threading
from contextlib import suppress
from typing import Any

from rocky_engine.errors import StateError
from rocky_engine.hashing import digest
from rocky_engine.state.address import PostgresUrl
from rocky_engine.state.errors import Fault, ServerError

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise StateError(
        "a state store on PostgreSQL needs the driver psycopg, which is not installed",
        hint="pip install 'rocky-dagster[postgres]'",
    ) from None

DriverError = psycopg.Error

_PASSWORD_HINT = (
    "check the user and password. A saved plan or run keeps a URL without its password: give that "
    "in PGPASSWORD or ~/.pgpass"
)
_RECOVERY_HINT = "run again when the server is back; what was not recorded is built again"


class Silence(psycopg.OperationalError):
    """The server did not answer in time."""


class TimedConnection(psycopg.Connection[Any]):
    """Gives up on a frozen server, which honours no timeout of its own and still acknowledges."""

    timeout: float
    _socket: socket.socket

    def wait(self, *arguments: Any, **settings: Any) -> Any:
        """psycopg waits here for every answer. Shutting the socket ends the wait."""
        expired = threading.Event()

        def hang_up() -> None:
            expired.set()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self.timeout, hang_up)
        timer.daemon = True
        timer.start()
        try:
            return super().wait(*arguments, **settings)
        except psycopg.OperationalError:
            if expired.is_set():
                raise Silence(f"{self.timeout:g} s") from None
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        super().close()
        self._socket.close()


def connect(url: PostgresUrl) -> TimedConnection:
    defaults = {
        "application_name": "rocky",
        "connect_timeout": math.ceil(url.timeout),
        "keepalives_idle": 60,  # a firewall forgets a connection that is idle during a long build
    }
    try:
        settings: dict[str, Any] = {
            **defaults,
            **conninfo_to_dict(url.for_driver),
            **dict(url.secrets),
        }
        # Without prepared statements, a pooler may hand each transaction another session.
        link = TimedConnection.connect(prepare_threshold=None, client_encoding="utf8", **settings)
    except (psycopg.Error, UnicodeError) as error:
        raise _not_connected(url, error) from None
    link.timeout = url.timeout
    link._socket = socket.fromfd(link.fileno(), socket.AF_INET, socket.SOCK_STREAM)
    encoding = link.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        link.close()
        message = f"the database of the state store {url} has the encoding {encoding}"
        raise ServerError(message, Fault.REJECTED, hint="use a database with ENCODING 'UTF8'")
    return link


def lock_key(*name: str) -> int:
    """The number of an advisory lock. Every version of the engine must arrive at the same one."""
    return int(digest("rocky", *name)[:15], 16)


def explain(url: PostgresUrl, error: BaseException | None) -> ServerError:
    """For a failure on a connection that was open."""
    store, detail, code = f"the state store {url}", _detail(error), getattr(error, "sqlstate", None)
    if silence := _silence_behind(error):
        message = f"{store} did not answer within {silence}"
        hint = f"{_RECOVERY_HINT}. If it is only slow, add ?timeout=SECONDS to the URL"
        return ServerError(message, Fault.TIMED_OUT, hint=hint)
    if isinstance(error, psycopg.errors.LockNotAvailable):
        hint = "try again; pg_stat_activity shows the session that is writing to it"
        return ServerError(f"{store} is locked", Fault.LOCKED, hint=hint)
    if code in ("42501", "25006"):
        hint = (
            f"reading needs USAGE on the schema {url.schema} and SELECT on its tables; writing "
            "needs its owner, or CREATE on the database the first time, and a primary server"
        )
        return ServerError(f"cannot use {store}: {detail}", Fault.NOT_PERMITTED, hint=hint)
    if code.startswith(("08", "57P", "25P03")) if code else _is_operational(error):
        message = f"lost the connection to {store}: {detail}"
        return ServerError(message, Fault.CONNECTION_LOST, hint=_RECOVERY_HINT)
    return ServerError(f"cannot use {store}: {detail}", Fault.REJECTED, hint="see the server's log")


def _is_operational(error: BaseException | None) -> bool:
    return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)


def _silence_behind(error: BaseException | None) -> Silence | None:
    """Tidying up after the silence may have failed in its turn."""
    while error and not isinstance(error, Silence):
        error = error.__context__
    return error if isinstance(error, Silence) else None


def _not_connected(url: PostgresUrl, error: Exception) -> ServerError:
    """libpq gives no code for a failed connection, only words."""
    store, detail = f"the state store {url}", _detail(error)
    if isinstance(error, psycopg.errors.ConnectionTimeout):
        hint = "check the host, the port and any firewall between"
        return ServerError(f"{store} did not answer in time", Fault.TIMED_OUT, hint=hint)
    if any(word in detail for word in ("password", "authentication", "pg_hba.conf", 'role "')):
        message = f"{store} refused the login: {detail}"
        return ServerError(message, Fault.LOGIN_REFUSED, hint=_PASSWORD_HINT)
    if 'database "' in detail:
        hint = "check the name; Rocky creates its schema, but not the database"
        return ServerError(f"cannot use {store}: {detail}", Fault.REJECTED, hint=hint)
    hint = "check the URL, and that the server is running"
    return ServerError(f"cannot reach {store}: {detail}", Fault.UNREACHABLE, hint=hint)


def _detail(error: BaseException | None) -> str:
    """The first line. Later ones may quote the rows that were sent."""
    return str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
