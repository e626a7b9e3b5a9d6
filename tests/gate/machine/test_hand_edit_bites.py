"""As in `test_bites.py`, for the rules that notice an edit by hand of the same size."""

import pytest

from rocky_engine.adapters.duckdb import file_versions
from rocky_engine.gate import comparison
from rocky_engine.gate.observer import Observer
from tests.gate.machine.machine import ContentMachine
from tests.gate.machine.plans import Model
from tests.gate.machine.referee import WrongTable
from tests.gate.machine.replay import history


def the_target_is_not_fingerprinted(patch):
    patch.setattr(Observer, "content_version", lambda *given: given[-1].data_version)


def a_parents_stamp_is_trusted(patch):
    by_content = comparison._by_content

    def trusting(then, now):
        return None if now.model and then.build_id == now.build_id else by_content(then, now)

    patch.setattr(comparison, "_by_content", trusting)


def fingerprints_outlast_a_write_to_their_file(patch):
    patch.setattr(file_versions, "file_version", lambda path: "always the same")
    patch.setattr(file_versions, "next_write_will_show", lambda path: True)


def play(selection):
    with history(Model("star"), Model("star", "m0"), machine=ContentMachine) as playing:
        playing.world.execute("UPDATE main.m0 SET v = 3 WHERE id = 1")
        playing.referee.settled = False
        playing.partial_run(selection)


@pytest.mark.parametrize(
    ("switch_off", "selection"),
    [
        (the_target_is_not_fingerprinted, ("m0",)),
        (a_parents_stamp_is_trusted, ("m1",)),
        (fingerprints_outlast_a_write_to_their_file, ("m0",)),
    ],
)
def test_the_machine_notices(monkeypatch, switch_off, selection):
    play(selection)
    switch_off(monkeypatch)
    with pytest.raises(WrongTable):
        play(selection)
