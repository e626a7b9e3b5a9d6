"""Plays a fixed history through a machine's own rules and checks."""

from contextlib import contextmanager

from tests.gate.machine.machine import ContentMachine


@contextmanager
def history(*graph, machine=ContentMachine):
    """A machine whose models, m0 onwards, have been built once."""
    playing = machine()
    try:
        playing.start(graph=graph)
        yield playing
    finally:
        playing.teardown()
