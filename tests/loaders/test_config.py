"""The forms of rocky.toml, and the paths in it."""

import pytest

ADAPTER = '[adapter]\ntype = "duckdb"\npath = "shop.duckdb"\n'
NAMED = ADAPTER.replace("[adapter]", "[adapter.local]")
PIPELINE = '[pipeline.main]\ntype = "transformation"\n'
MARTS = '[pipeline.marts]\ntype = "transformation"\nmodels = "marts"\n'


@pytest.mark.parametrize(
    "config",
    [
        ADAPTER,
        ADAPTER + '[pipeline]\ntype = "transformation"\n[pipeline.target]\n',
        ADAPTER.replace("[adapter]", "[adapter.default]") + PIPELINE,
        NAMED + PIPELINE + 'target = { adapter = "local" }\n',
    ],
    ids=["no pipeline", "unnamed", "named default", "named"],
)
def test_each_form_builds(project, config):
    project.write("rocky.toml", config)
    project.model("one", "SELECT 1")
    assert "warning" not in project.run().stderr
    assert project.rows("one") == [(1,)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ADAPTER + "[pipeline.main]\n", "of type 'replication', and has no `source`"),
        (NAMED + PIPELINE, "set `target.adapter` to one of local"),
        ('[adapter]\ntype = "trinno"\n', "did you mean 'trino'"),
        ('[adapter]\npath = "x.duckdb"\n', "`adapter.type` is missing"),
        (ADAPTER + PIPELINE + 'models = "../x"\n', "points outside the project"),
        (ADAPTER + PIPELINE + 'models = "models/**.sql"\n', "not a valid glob"),
        (ADAPTER + "[[run]]\n", "it should be a table, written [run]"),
        (ADAPTER + '[state]\nbackend = "s3"\n', "'s3' backend is not built"),
        (ADAPTER + '[targets."a b"]\n', "`targets.a b` is invalid"),
        (
            ADAPTER + PIPELINE + "execution.concurrency = 0\n",
            "`pipeline.main.execution.concurrency` is invalid",
        ),
        (ADAPTER.replace("shop", r"data\new"), "write a Windows path with /"),
        (ADAPTER + 'attach.other = "a\\u0000"\n', "`adapter.attach.other` is invalid"),
    ],
)
def test_a_wrong_config_is_named(project, config, message):
    project.write("rocky.toml", config)
    project.model("one", "SELECT 1")
    assert message in project.refused("run")


@pytest.mark.parametrize(
    ("glob", "built"),
    [
        ("models", {"top", "mid", "deep"}),
        ("./models/**", {"top", "mid", "deep"}),
        ("models/**/*.sql", {"top", "mid", "deep"}),
        ("models/*.sql", {"top"}),
        ("models/a/**", {"mid", "deep"}),
        ("models/*/m*.sql", {"mid"}),
    ],
)
def test_model_globs(project, glob, built):
    project.write("rocky.toml", f'{ADAPTER}{PIPELINE}models = "{glob}"\n')
    for path in ("top", "a/mid", "a/b/deep", ".hidden/old", "._top"):
        project.model(path, "SELECT 1")
    project.run()
    assert project.tables() == {f"main.{name}" for name in built}


def test_several_pipelines_need_a_name_or_a_models_directory(project):
    project.configure(MARTS)
    project.model("one", "SELECT 1")
    project.write("marts/two.sql", "SELECT 2")
    assert "--pipeline with one of main, marts" in project.refused("run")
    assert "did you mean 'marts'?" in project.refused("run", "--pipeline", "mart")
    project.run("--models", "marts")
    assert project.tables() == {"main.two"}
    project.run("--pipeline", "main")
    assert project.tables() == {"main.one", "main.two"}


def test_paths_follow_the_config_not_the_working_directory(project, tmp_path, monkeypatch):
    project.write("data/n.csv", "n\n1\n")
    project.model("numbers", "SELECT n FROM read_csv('data/n.csv')")
    elsewhere = tmp_path / "elsewhere"
    (elsewhere / "data").mkdir(parents=True)
    (elsewhere / "data" / "n.csv").write_text("n\n999\n")
    monkeypatch.chdir(elsewhere)
    project.run()
    assert project.rows("numbers") == [(1,)]
    assert project.state.exists()
    assert [path.name for path in elsewhere.iterdir()] == ["data"]


def test_a_tilde_that_names_no_user_is_part_of_the_path(project):
    project.write("rocky.toml", ADAPTER.replace("shop", "~no_such_user"))
    project.model("one", "SELECT 1")
    project.run()
    assert (project.root / "~no_such_user.duckdb").exists()


def test_every_setting_without_effect_is_named(project):
    project.write(
        "rocky.toml", f"{ADAPTER}{PIPELINE}execution.table_retries = 2\n[lint]\nlevel = 1\n"
    )
    project.model("one", "SELECT 1", 'owner = "ada"')
    warnings = project.run().stderr
    for key, line in (("lint", 7), ("pipeline.main.execution.table_retries", 6)):
        assert f"rocky.toml:{line}: `{key}` is accepted but has no effect" in warnings
    assert "models/one.toml:1: `owner` is accepted but has no effect" in warnings


def test_a_pipeline_without_models_says_so(project):
    assert "warning: no model was found in" in project.run().stderr


def test_linked_folders_are_followed_but_not_in_circles(project):
    project.write("common/linked.sql", "SELECT 1")
    (project.root / "models" / "common").symlink_to("../common")
    (project.root / "models" / "again").symlink_to(".")
    project.run()
    assert project.rows("linked") == [(1,)]


@pytest.mark.parametrize("line", ["", 'path = ""'])
def test_nothing_is_written_to_an_adapter_without_a_path(project, line):
    project.write("rocky.toml", f'[adapter]\ntype = "duckdb"\n{line}')
    project.write("seeds/s.csv", "id\n1\n")
    project.model("one", "SELECT 1")
    for command in ("run", "seed"):
        assert "rocky.toml:1: the adapter has no `path`" in project.refused(command)
    for command in ("compile", "validate", "test", "dag", "run --dry-run"):
        assert project.command(*command.split()).code == 0


def test_a_database_in_memory_can_be_asked_for(project):
    project.write("rocky.toml", '[adapter]\ntype = "duckdb"\npath = ":memory:"')
    project.model("one", "SELECT 1")
    assert project.run().built == {"one"}
