"""Ends a run between two of its writes, as a kill would: nothing more is sent or recorded."""

from contextlib import contextmanager
from unittest.mock import patch

from rocky_engine.adapters.trino.client import TrinoClient
from rocky_engine.state.journal import Journal


class Killed(BaseException):
    pass


@contextmanager
def killed_after(writes):
    """Gives the writes that were sent. If they are no more than `writes`, the run finished."""
    sent, send, flush = [], TrinoClient.send, Journal.flush

    def is_dead():
        return len(sent) > writes

    def sending(client, sql, is_write=False):
        if sql.startswith("/* rocky writes"):
            sent.append(sql)
        if is_dead():
            raise Killed
        return send(client, sql, is_write)

    with (
        patch.object(TrinoClient, "send", sending),
        patch.object(Journal, "flush", lambda *given: None if is_dead() else flush(*given)),
    ):
        try:
            yield sent
        except Killed:
            assert is_dead()
