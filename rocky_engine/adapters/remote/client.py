"""A session that leaves its connection, and what a lost one means, to the vendor's client."""

from typing import Protocol

from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.reading import Answer
from rocky_engine.adapters.remote.session import RemoteSession


class Client(Protocol):
    def send(self, sql: str, is_write: bool, /) -> Answer:
        """If the connection is lost, end the statement and find out whether it wrote."""

    def cancel(self) -> None: ...

    def close(self) -> None: ...


class ClientSession(RemoteSession):
    def __init__(self, link: SharedState, client: Client) -> None:
        super().__init__(link)
        self._client = client

    def _send(self, sql: str) -> Answer:
        return self._client.send(sql, self._is_writing)

    def cancel(self) -> None:
        self._client.cancel()

    def close(self) -> None:
        self._client.close()
