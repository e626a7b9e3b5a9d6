import os
import shutil

import pytest

from tests.governance.support import MASKS, tagged
from tests.harness import EPHEMERAL, VIEW

POLICY = """
[mask]
pii = "hash"
open = "none"

[mask.prod]
pii = "redact"
secret = "partial"

[classifications]
masked_schema = "masked"
allow_unmasked = ["internal"]
"""


@pytest.fixture
def users(project):
    project.configure(POLICY)
    tags = tagged(ssn="secret", email="pii", city="open", note="internal")
    project.model("users", "SELECT id, email, ssn, city, note FROM raw.people", tags)
    return project


def masks(report):
    return {
        column["column"]: [tuple(env.values()) for env in column["envs"]]
        for column in report["per_column"]
    }


def test_every_column_in_every_environment(users):
    answer = users.command("compliance")
    assert (answer.code, answer.stderr, users.database.exists()) == (0, "", False)
    assert list(answer.json) == ["version", "command", "summary", "per_column", "exceptions"]
    assert masks(answer.json) == {
        "city": [("default", "none", True), ("prod", "none", True)],
        "email": [("default", "hash", True), ("prod", "redact", True)],
        "note": [("default", "unresolved", False), ("prod", "unresolved", False)],
        "ssn": [("default", "unresolved", False), ("prod", "partial", True)],
    }
    totals = {"total_classified": 8, "total_masked": 5, "total_exceptions": 1}
    assert answer.json["summary"] == totals
    reason = "no masking strategy resolves for classification tag 'secret'"
    assert answer.json["exceptions"] == [
        {"model": "users", "column": "ssn", "env": "default", "reason": reason}
    ]

    only = users.command("compliance", "--exceptions-only").json
    assert list(masks(only)) == ["ssn"]
    assert (only["summary"], only["exceptions"]) == (totals, answer.json["exceptions"])
    assert reason in users.command("compliance", "-o", "table").stdout


def test_the_gate_and_the_environment(users):
    gate = ("compliance", "--fail-on", "exception")
    assert users.command(*gate, "--env", "prod").code == 0
    misspelt = users.command(*gate, "--env", "prd")
    assert misspelt.code == 1
    assert masks(misspelt.json)["email"] == [("prd", "hash", True)]
    assert "did you mean 'prod'?" in misspelt.stderr
    assert users.command("compliance", "--fail-on", "warning").code == 2


@pytest.mark.parametrize(
    ("adapter", "why"),
    [
        ('type = "duckdb"\npath = "a.duckdb"', "no `masked_schema` is set"),
        ('type = "trino"\nhost = "127.0.0.1"', "the trino adapter has neither"),
        ('type = "databricks"\nhost = "127.0.0.1"\nhttp_path = "p"', "a view takes none"),
    ],
)
def test_a_mask_that_nothing_enforces_is_an_exception(project, adapter, why):
    project.write("rocky.toml", f'[adapter]\n{adapter}\n[mask]\npii = "hash"\nopen = "none"')
    target = '[target]\ncatalog = "a"\nschema = "b"\n'
    sidecar = tagged(email="pii", city="open") + VIEW + target
    project.model("users", "SELECT 1 AS email, 2 AS city", sidecar)
    answer = project.command("compliance", "--fail-on", "exception")
    [exception] = answer.json["exceptions"]
    assert (answer.code, exception["column"], why in exception["reason"]) == (1, "email", True)
    assert masks(answer.json)["email"] == [("default", "hash", False)]


def test_a_misspelt_column_is_named_and_broken_sql_is_an_exception(users):
    users.write("models/users.toml", tagged(emial="pii"))
    assert "did you mean 'email'?" in users.command("compliance").stderr
    users.model("users", "SELEKT")
    assert list(masks(users.command("compliance").json)) == ["emial"]
    assert users.command("compliance", "--fail-on", "exception").code == 1


@pytest.mark.parametrize("columns", ["id, email", "*"])
def test_a_tag_on_no_column_is_an_exception(people, columns):
    people.model("users", f"SELECT {columns} FROM raw.people")
    people.run()
    assert people.command("compliance", "--fail-on", "exception").code == 0
    people.write("models/users.toml", tagged(emial="pii"))
    answer = people.command("compliance", "--fail-on", "exception")
    assert (answer.code, answer.json["exceptions"][0]["column"]) == (1, "emial")


def test_w004_is_for_a_tag_that_no_environment_masks(users):
    users.write("models/users.toml", tagged(ssn="secret", note="internal", city="where"))
    [warning] = users.command("compile").json["diagnostics"]
    assert (warning["code"], warning["model"]) == ("W004", "users")
    assert "'where'" in warning["message"]


def test_no_models_directory_is_an_empty_report_and_an_unreadable_one_an_error(project):
    models = project.root / "models"
    shutil.rmtree(models)
    assert project.command("compliance").json["summary"]["total_classified"] == 0
    models.symlink_to(project.root / "nowhere")
    assert str(models) in project.refused("compliance")
    project.write("file", "")
    for path in (models, models / "below", project.root / "file", project.root / "file/below"):
        assert str(path) in project.refused("compliance", "--models", path)


def test_a_folder_that_cannot_be_listed_is_an_error(users, monkeypatch):
    """Permissions would not stop root, who runs the tests in a container."""
    hidden, scandir = users.write("models/hr/pay.sql", "SELECT 1").parent, os.scandir

    def denying(path):
        if str(path) == str(hidden):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", denying)
        answer = users.command("compliance")
    assert (answer.code, answer.stdout) == (1, "")
    assert f"{hidden}: Permission denied" in answer.stderr


@pytest.mark.parametrize(
    ("config", "sidecar", "message"),
    [
        ('[mask]\npii = "scramble"', "", "`mask.pii` is invalid: 'scramble' is not a mask"),
        ("[mask.prod]\npii = 1", "", "`mask.prod` is invalid: 1, for the tag 'pii', is not"),
        ('[classifications]\nmasked_schema = "a;b"', "", "`classifications.masked_schema`"),
        ('[classifications]\nallow_unmasked = "pii"', "", "it should be a list"),
        ("", tagged(email="pii", EMAIL="open"), "'email' and 'EMAIL' are one column"),
        ("", "[classification]\nemail = true", "`classification.email` is invalid"),
    ],
)
def test_bad_settings_are_errors(project, config, sidecar, message):
    project.configure(config)
    project.model("users", "SELECT 1 AS email", sidecar)
    assert message in project.refused("compliance")


def untagged(project):
    """Each column that inherits its tag, and the one that was given it."""
    found = project.command("compliance", "--lineage").json["per_column"]
    return {
        f"{column['model']}.{column['column']}": "{model}.{column}".format(**root)
        for column in found
        for root in column.get("derived_from", ())
    }


def test_lineage_follows_a_column_until_it_has_a_tag(project):
    project.configure(MASKS + '[classifications]\nallow_unmasked = ["public"]')
    project.model("users", "SELECT id, email, upper(email) AS loud FROM raw.t", tagged(Email="pii"))
    project.model("inner", "SELECT id, split_part(email, '@', 2) AS host FROM users", EPHEMERAL)
    project.model("hosts", 'WITH h AS (FROM "inner") SELECT host AS Domain, id FROM h')
    project.model("counts", "SELECT count(domain) AS n FROM hosts", tagged(n="public"))
    project.model("chart", "SELECT n + 1 AS n FROM counts")
    project.model("ids", "SELECT id FROM users WHERE email IS NOT NULL")
    assert untagged(project) == {
        "users.loud": "users.Email",
        "hosts.Domain": "users.Email",
        "chart.n": "counts.n",
    }
    answer = project.command("compliance", "--fail-on", "exception")
    assert answer.code == 1
    assert {(exception["column"], exception["env"]) for exception in answer.json["exceptions"]} == {
        (column, env) for column in ("Email", "loud", "Domain") for env in ("default", "prod")
    }


def test_a_tag_on_what_is_made_of_one_column_speaks_for_that_column(project):
    project.model(
        "users",
        """SELECT lower(trim(email)) AS mail, upper(mail) AS loud, email AS as_typed,
                  CASE WHEN country = 'DE' THEN phone END AS phone_de, country
           FROM raw.t""",
        tagged(mail="pii", phone_de="pii"),
    )
    assert untagged(project) == dict.fromkeys(["users.loud", "users.as_typed"], "users.mail")


def test_a_misspelt_models_directory_is_warned_of(project):
    answer = project.command("compliance", "--models", "modles")
    assert (answer.code, "modles does not exist" in answer.stderr) == (0, True)


def test_lineage_follows_stars_and_whole_rows(project):
    project.model("users", "SELECT * FROM raw.people", tagged(email="pii"))
    project.model("copy", "SELECT * FROM users")
    project.model("without", "SELECT * EXCLUDE (email) FROM users")
    project.model("renamed", "SELECT email AS contact, id FROM copy")
    project.model("packed", "SELECT to_json(u) AS everything FROM users AS u")
    expected = ["copy.email", "renamed.contact", "packed.everything"]
    assert untagged(project) == dict.fromkeys(expected, "users.email")


def test_a_snapshots_id_derives_from_its_key(project):
    def snapshot(name, key, **tags):
        strategy = f'[strategy]\ntype = "snapshot"\nunique_key = ["{key}"]\ncheck_cols = "all"\n'
        project.model(name, "SELECT id, email FROM raw.people", strategy + tagged(**tags))

    snapshot("by_email", "email", email="pii")
    snapshot("by_id", "id", email="pii")
    snapshot("covered", "email", email="pii", snapshot_id="pii")
    project.model("ids", "SELECT snapshot_id AS version FROM by_email")
    expected = ["by_email.snapshot_id", "ids.version"]
    assert untagged(project) == dict.fromkeys(expected, "by_email.email")


def test_the_report_covers_every_pipeline_whatever_its_adapter(project):
    adapter = '[adapter]\ntype = "databricks"\nhost = "127.0.0.1"\nhttp_path = "p"\n'
    adapter += '[pipeline.copy]\ntype = "replication"\n'
    project.write("rocky.toml", adapter)
    project.model("users", "SELECT 1 AS email", tagged(email="pii"))
    assert list(masks(project.command("compliance").json)) == ["email"]

    project.write("hr/pay.sql", f"---toml\n{tagged(wage='pii')}---\nSELECT 1 AS wage")
    pipelines = (
        f'[pipeline.{name}]\ntype = "transformation"\nmodels = "{name}"\n'
        for name in ("models", "hr")
    )
    project.write("rocky.toml", adapter + "".join(pipelines))
    assert list(masks(project.command("compliance").json)) == ["wage", "email"]
    assert list(masks(project.command("compliance", "--models", "hr").json)) == ["wage"]
