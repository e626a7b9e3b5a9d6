"""Selectors, over the graph a -> b -> inlined -> c, and `alone`."""

import shlex

import pytest

from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.project import load_project
from rocky_engine.model.selection import select_models
from tests.harness import EPHEMERAL


@pytest.fixture
def chain(project):
    project.model("staging/a", "SELECT 1 AS n", 'tags.tier = "core"')
    project.model("staging/b", "SELECT n + 1 AS n FROM a")
    project.model("inlined", "SELECT n + 1 AS n FROM b", EPHEMERAL)
    project.model("marts/c", "SELECT n + 1 AS n FROM inlined", 'tags.tier = "core"')
    project.model("alone", "SELECT 0 AS n")
    return project


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("B", "b"),
        ("+b", "a b"),
        ("b+", "b c"),
        ("+b+", "a b c"),
        ("a+1", "a b"),
        ("2+c", "b c"),
        ("inlined+", "c"),
        ("a*", "a alone"),
        ("a c", "a c"),
        ("tag:core", "a c"),
        ("tag:tier=core", "a c"),
        ("tag:core,path:marts", "c"),
        ("path:models/staging", "a b"),
        ("path:./models/staging/", "a b"),
        ("+path:marts", "a b c"),
        ("path:models/staging/*.sql", "a b"),
        ("models/marts/c.sql", "c"),
        ("alone.sql", "alone"),
    ],
)
def test_selectors(chain, selector, expected):
    graph = compile_pipeline(load_project(chain.root).pipeline(), {})
    assert sorted(select_models(graph, select=[selector])) == expected.split()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--model a --model b", {"a": 1, "b": 2}),
        ("--model alone -s a", {"a": 1, "alone": 0}),
        ("--exclude b+", {"a": 1, "alone": 0}),
        ("-s +c -s alone --exclude alone", {"a": 1, "b": 2, "c": 4}),
    ],
)
def test_a_run_builds_only_what_is_selected(chain, flags, expected):
    chain.run(*flags.split())
    built = {table.removeprefix("main."): chain.rows(table)[0][0] for table in chain.tables()}
    assert built == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s alonee+", "did you mean 'alone'?"),
        ("--exclude alonee", "did you mean 'alone'?"),
        ("-s tag:none", "'tag:none' matches no model"),
        ("-s path:stag", "'path:stag' matches no model"),
        ("-s path:", "unknown selector"),
        ("-s owner:me", "unknown selector"),
        ("-s ++a", "cannot read the selector"),
        ("-s ''", "a selector is empty"),
        ("-s a,b", 'write a space for "or"'),
        ("-s inlined", "select inlined+"),
        ("--model inlined", "E038"),
    ],
)
def test_a_selection_that_would_do_the_wrong_thing_is_refused(chain, flags, message):
    assert message in chain.refused("run", *shlex.split(flags))
