"""What a model inherits from the folders above it, and which variables place its table."""

import pytest

from rocky_engine.loaders.load import load_models
from rocky_engine.loaders.project import load_project
from tests.harness import INCREMENTAL, VIEW


def loaded(project):
    files = load_models(load_project(project.root).pipeline())
    assert not files.errors
    return {model.name: model for model in files.models}


def test_a_subfolder_inherits_each_key_from_the_nearest_file(project):
    project.write("models/_defaults.toml", 'intent = "top"\n[target]\nschema = "top"\n' + VIEW)
    project.write("models/marts/_defaults.toml", '[target]\nschema = "marts"')
    project.write("models/marts/tables/_defaults.toml", '[strategy]\ntype = "full_refresh"')
    for name in ("plain/deep/a", "marts/deep/b", "marts/tables/c"):
        project.model(name, "SELECT 1 AS id")
    project.run()
    kinds = "table_schema, table_name, table_type"
    assert project.rows("information_schema.tables", kinds) == [
        ("marts", "b", "VIEW"),
        ("marts", "c", "BASE TABLE"),
        ("top", "a", "VIEW"),
    ]
    assert {model.description for model in loaded(project).values()} == {"top"}


def test_a_strategy_is_inherited_whole(project):
    project.write("models/_defaults.toml", INCREMENTAL + 'unique_key = ["id"]')
    project.write("models/logs/_defaults.toml", INCREMENTAL)
    project.model("logs/a", "SELECT 1 AS id")
    assert not loaded(project)["a"].strategy.unique_key


def test_naming_a_subfolder_as_the_models_directory_moves_no_table(project):
    project.write("models/_defaults.toml", '[target]\nschema = "top"')
    project.model("marts/a", "SELECT 1 AS id")
    project.run("--models", "models/marts")
    assert project.tables() == {"top.a"}


def test_a_file_above_the_project_is_not_read(project):
    project.write("_defaults.toml", '[target]\nschema = "outer"')
    project.write("inner/rocky.toml", (project.root / "rocky.toml").read_text())
    project.write("inner/models/a.sql", "SELECT 1 AS id")
    (model,) = load_models(load_project(project.root / "inner").pipeline()).models
    assert model.target.schema == "main"


SERVER = '[adapter]\ntype = "trino"\npassword = "${SECRET}"\ndatabase = '


@pytest.mark.parametrize(
    ("files", "places_it"),
    [
        ({"models/sub/a.toml": '[target]\nschema = "s_${PLACE}"'}, True),
        ({"models/sub/a.toml": 'target = { table = "t${PLACE:-0}" }'}, True),
        ({"models/sub/a.sql": '---toml\ntarget.catalog = "c${PLACE}"\n---\nSELECT 1'}, True),
        ({"models/_defaults.toml": '[target]\nschema = "s${PLACE}"'}, True),
        (
            {
                "models/sub/a.toml": 'group = "g"\nargs.n = ${PLACE}',
                "models/groups/g.toml": 'schema_template = "s{n}"',
            },
            True,
        ),
        (
            {
                "models/sub/a.toml": 'group = "g"',
                "models/groups/g.toml": 'schema_template = "s${PLACE}"',
            },
            True,
        ),
        ({"rocky.toml": SERVER + '"d${PLACE}"'}, True),
        ({"rocky.toml": SERVER + '"d${PLACE}"', "models/sub/a.toml": 'target.catalog="c"'}, False),
        ({"rocky.toml": SERVER + '"d"'}, False),
        ({"models/sub/a.toml": 'intent = "${PLACE}"\ntarget.schema = "s" # ${PLACE}'}, False),
        (
            {
                "models/_defaults.toml": 'target.schema = "s${PLACE}"',
                "models/sub/_defaults.toml": 'target.schema = "s"',
            },
            False,
        ),
    ],
)
def test_only_variables_in_a_target_make_its_environment(project, monkeypatch, files, places_it):
    project.model("sub/a", "SELECT 1 AS id")
    for name, text in files.items():
        project.write(name, text)

    def environment(place, secret):
        monkeypatch.setenv("PLACE", place)
        monkeypatch.setenv("SECRET", secret)
        return loaded(project)["a"].target_environment

    assert bool(environment("1", "x")) is places_it
    assert (environment("1", "x") != environment("2", "x")) is places_it
    assert environment("1", "x") == environment("1", "y")
