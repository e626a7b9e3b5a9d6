"""Leases on PostgreSQL: advisory locks of a session that does nothing else."""

from contextlib import suppress

from rocky_engine.state.address import PostgresUrl
from rocky_engine.state.errors import ServerError
from rocky_engine.state.postgres_driver import DriverError, connect, explain, lock_key

# A holder that is cut off must find that out well before the server gives its locks away.
_ANSWER_SECONDS = 5
_SERVER_GIVES_UP_AFTER_A_MINUTE = """
    SELECT set_config('tcp_keepalives_idle', '30', false),
        set_config('tcp_keepalives_interval', '10', false),
        set_config('tcp_keepalives_count', '3', false),
        set_config('tcp_user_timeout', '60000', false)
"""
_GRANTED = """
    SELECT count(*) FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND (classid::bigint << 32 | objid::bigint) = ANY(%s::bigint[])
"""


class AdvisoryLocks:
    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._keys: list[int] = []
        self._link = connect(url)
        self._link.timeout = min(url.timeout, _ANSWER_SECONDS)
        try:
            self._link.autocommit = True
            self._ask(_SERVER_GIVES_UP_AFTER_A_MINUTE)
        except BaseException:
            self._link.close()
            raise

    def take(self, name: str) -> bool:
        key = lock_key("lease", name)
        if taken := bool(self._ask("SELECT pg_try_advisory_lock(%s::bigint)", key)):
            self._keys.append(key)
        return taken

    def is_taken(self, name: str) -> bool:
        return bool(self._ask(_GRANTED, [lock_key("lease", name)]))

    def are_ours(self) -> bool:
        return self._ask(f"{_GRANTED} AND pid = pg_backend_pid()", self._keys) == len(self._keys)

    def close(self) -> None:
        # Hanging up frees them too, but only a moment later.
        with suppress(ServerError):
            self._ask("SELECT pg_advisory_unlock_all()")
        self._link.close()

    def _ask(self, query: str, *values: object) -> object:
        try:
            return self._link.execute(query, values).fetchall()[0][0]
        except DriverError as error:
            raise explain(self._url, error) from None
