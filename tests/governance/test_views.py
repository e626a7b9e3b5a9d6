"""What a masked view shows, and what it must never show."""

import shutil
from hashlib import sha256

import duckdb
import pytest

from tests.governance.support import GATE, MASKS, PUBLISHING, shown, tagged
from tests.harness import EPHEMERAL, VIEW, Sandbox
from tests.run.faults.dying import kill_at

QUOTED = "\n  1 | [classification]\n  "
USERS = {"id": 1, "email": "***", "note": "likes tea"}
BROKEN = " WHERE error('no')"


def hashed(text):
    return sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("hash", lambda text: None if text is None else hashed(text)),
        ("redact", lambda text: "***"),
        (
            "partial",
            lambda t: None if t is None else "***" if len(t) < 5 else f"{t[:2]}***{t[-2:]}",
        ),
    ],
)
def test_each_mask_on_nulls_short_strings_and_other_types(project, mask, expected):
    texts = {
        "NULL::VARCHAR": None,
        "NULL::INTEGER": None,
        "''": "",
        "'abcd'": "abcd",
        "'abcde'": "abcde",
        "'ñandú'": "ñandú",
        "'éééé'": "éééé",
        "1234567": "1234567",
        "true": "true",
        "DATE '1815-12-10'": "1815-12-10",
        "TIMESTAMPTZ '2026-01-01 23:30:00+00'": "2026-01-01 23:30:00",
        "[10, 20]": "[10, 20]",
        "{'a': 1}": "{'a': 1}",
        "'secret'::BLOB": "secret",
    }
    columns = [f"c{number}" for number in range(len(texts))]
    project.configure(f'[mask]\npii = "{mask}"\n[classifications]\nmasked_schema = "masked"')
    query = ", ".join(f"{value} AS {name}" for value, name in zip(texts, columns, strict=True))
    project.model("users", f"SELECT {query}", tagged(**dict.fromkeys(columns, "pii")))
    project.run()
    project.sql("CREATE MACRO sha256(x) AS x; CREATE MACRO substr(x, a, b := 0) AS x")
    rows = project.sql("SET TimeZone = 'Asia/Tokyo'; FROM masked.users")
    assert rows == [tuple(map(expected, texts.values()))]


def test_the_table_stays_whole_and_a_second_run_changes_nothing(people):
    first = people.run()
    assert first.json["governance"]["views_published"] == ["shop.masked.users"]
    assert "warning" not in first.stderr
    assert shown(people) == USERS
    assert shown(people, "main.users")["email"] == "ada@example.com"
    second = people.run()
    assert second.skipped == {"users"}
    assert second.json["governance"]["views_published"] == []


def test_a_skipped_model_follows_its_tags_and_masks(people):
    people.run()
    people.write("models/users.toml", tagged(NOTE="pii"))
    people.configure(PUBLISHING.replace("redact", "hash") + GATE)
    assert people.run().skipped == {"users"}
    assert shown(people) == {"id": 1, "email": "ada@example.com", "note": hashed("likes tea")}


def test_a_model_that_is_not_selected_gains_masks_and_loses_none(people):
    people.model("other", "SELECT 1 AS one")
    people.run()
    people.write("models/users.toml", tagged(note="pii"))
    people.run("--model", "other")
    assert shown(people) == {"id": 1, "email": "***", "note": "***"}


def test_a_tag_without_a_mask_leaves_its_column_out_unless_it_is_allowed(people):
    people.write("models/users.toml", tagged(email="PII", note="internal", id="key"))
    people.configure(PUBLISHING + 'allow_unmasked = ["key"]\n[mask.eu]\ninternal = "redact"')
    warnings = people.run().stderr
    assert shown(people) == {"id": 1}
    assert f"'PII' of column email has no mask{QUOTED}hint: did you mean 'pii'?" in warnings
    assert "leaves out note, because the tag 'internal' has no mask in the environment" in warnings


def test_an_allowed_tag_that_has_a_mask_is_masked(people):
    people.configure(PUBLISHING + 'allow_unmasked = ["pii"]')
    people.run()
    assert shown(people) == USERS


def test_the_environment_stays_until_another_is_named(people):
    people.run("--env", "prod")
    assert shown(people)["email"] == "ad***om"
    assert "keep the masks of prod" in people.run().stderr
    assert shown(people)["email"] == "ad***om"
    people.run("--env", "default")
    assert shown(people)["email"] == "***"

    plan = people.command("plan", "--env", "dev").json["plan_id"]
    assert people.command("apply", plan).code == 0
    assert shown(people)["email"] == "ada@example.com"
    people.configure(PUBLISHING.replace("mask.dev", "mask.test"))
    assert "follow dev, but there is no [mask.dev]" in people.refused("run")


@pytest.mark.parametrize("env", ["prd", "PROD"])
def test_a_misspelt_environment_is_refused(people, env):
    assert "did you mean 'prod'?" in people.refused("run", "--env", env)
    assert "--env is empty" in people.refused("run", "--env", "", code=2)


@pytest.mark.parametrize("query", ["SELECT id, email, note", "SELECT *"])
def test_a_misspelt_column_withdraws_the_view_and_fails_the_run(people, query):
    people.model("users", f"{query} FROM raw.people")
    people.run()
    people.write("models/users.toml", tagged(email="pii", nte="pii"))
    answer = people.command("run")
    assert (answer.code, answer.json["status"]) == (1, "Failure")
    assert f"'nte', which the table lacks{QUOTED}hint: did you mean 'note'?" in answer.stderr
    assert "masked.users" not in people.tables()
    assert people.command("history").json["runs"][0]["status"] == "Failure"


def test_a_failed_build_does_not_unmask_the_column_that_it_was_to_remove(people):
    people.run()
    query = "SELECT id, phone, note FROM raw.people"
    people.model("users", query + BROKEN, tagged(phone="pii"))
    assert people.command("run").code == 1
    assert shown(people) == USERS
    people.model("users", query)
    people.run()
    assert shown(people) == {"id": 1, "phone": "***", "note": "likes tea"}


def test_a_failure_elsewhere_does_not_hold_back_the_view(people):
    people.model("below", "SELECT id FROM users" + BROKEN)
    assert people.command("run").code == 2
    assert shown(people) == USERS


def test_a_run_that_is_killed_after_the_build_shows_nothing_new(people):
    people.run()
    query = "SELECT id, email, email AS note, phone FROM raw.people"
    people.model("users", query, tagged(email="pii", note="pii", phone="pii"))
    kill_at(people, "committed")
    assert shown(people, "main.users")["note"] == "ada@example.com"
    assert shown(people) == {"id": 1, "email": "***", "note": "***"}
    people.run()
    assert shown(people) == {"id": 1, "email": "***", "note": "***", "phone": "***"}


def test_a_view_model_does_not_pass_on_a_column_that_its_source_gains(people):
    people.model("users", "FROM raw.people", tagged(email="pii", phone="pii") + VIEW)
    people.run()
    people.sql("ALTER TABLE raw.people ADD COLUMN ssn TEXT DEFAULT '078-05-1120'")
    assert list(shown(people)) == ["id", "email", "phone", "note"]


@pytest.mark.parametrize("strategy", ["", VIEW], ids=["table", "view"])
def test_a_column_that_is_selected_twice_is_masked_twice(people, strategy):
    query = "SELECT * FROM raw.people AS a JOIN raw.people AS b ON a.id = b.id"
    people.configure(PUBLISHING + 'allow_unmasked = ["public"]')
    people.model("users", query, tagged(email="pii", phone="pii", phone_1="public") + strategy)
    people.run()
    row = shown(people)
    assert (row["email"], row["email_1"], row["phone"]) == ("***", "***", "***")
    assert (row["id_1"], row["phone_1"]) == (1, "555-0100")


def test_names_with_quotes_and_in_any_case(people):
    query = 'SELECT email AS "E ""Mail\'", id AS "select" FROM raw.people'
    people.model("users", query, '[classification]\n"e \\"mail\'" = "pii"')
    people.run()
    assert shown(people) == {"E \"Mail'": "***", "select": 1}


@pytest.mark.parametrize(
    "change",
    [
        lambda people: [path.unlink() for path in people.root.glob("models/users.*")],
        lambda people: people.write("models/users.toml", ""),
        lambda people: people.write("models/users.toml", tagged(email="pii") + EPHEMERAL),
        lambda people: people.configure(),
    ],
    ids=["removed", "unclassified", "ephemeral", "not publishing"],
)
def test_a_view_that_is_no_longer_wanted_goes_and_the_users_own_stays(people, change):
    people.model("other", "SELECT 1 AS one")
    people.run()
    people.sql("CREATE VIEW masked.mine AS FROM main.users")
    people.state.unlink()
    change(people)
    assert people.run().json["governance"]["views_dropped"] == ["shop.masked.users"]
    assert {name for name in people.tables() if name.startswith("masked")} == {"masked.mine"}


def test_a_new_masked_schema_takes_the_views_with_their_environment(people):
    people.run("--env", "prod")
    people.configure(PUBLISHING.replace('"masked"', '"safe"'))
    people.run()
    assert "masked.users" not in people.tables()
    assert shown(people, "safe.users")["email"] == "ad***om"


def test_what_is_not_ours_is_neither_replaced_nor_dropped(people):
    people.run()
    people.sql("CREATE OR REPLACE VIEW masked.Users AS SELECT 'mine' AS whose")
    assert "which this pipeline did not publish" in people.refused("run")
    people.write("models/users.toml", "")
    people.run()
    assert shown(people) == {"whose": "mine"}


def test_other_projects_pipelines_and_folders_leave_the_view_alone(people, tmp_path):
    people.run()
    neighbour = Sandbox(tmp_path / "neighbour", database=people.database)
    neighbour.model("one", "SELECT 1 AS one")
    neighbour.run()
    people.write("more/two.sql", "SELECT 2 AS two")
    people.run("--models", "more")
    people.configure(PUBLISHING + '[pipeline.more]\ntype = "transformation"\nmodels = "more"')
    people.run("--pipeline", "more")
    assert shown(people) == USERS


def test_one_table_name_in_two_schemas_needs_the_placeholder(people):
    target = '[target]\nschema = "eu"\ntable = "Users"\n'
    people.model("eu_users", "SELECT phone FROM raw.people", tagged(phone="pii") + target)
    assert "also the masked view of model" in people.refused("run")
    people.configure(PUBLISHING.replace('"masked"', '"masked_{schema}"'))
    people.run()
    assert shown(people, "masked_main.users") == USERS
    assert shown(people, "masked_eu.users") == {"phone": "***"}


def test_a_view_may_not_take_the_name_of_a_target_or_be_read_by_its_pipeline(people):
    people.run()
    people.sql("CREATE VIEW raw.through AS FROM masked.users")
    people.model("reader", "FROM raw.through")
    assert "a masked view of its own pipeline" in people.refused("run")
    people.configure(PUBLISHING.replace('"masked"', '"MAIN"'))
    assert "which is the target of model users" in people.refused("run")


@pytest.mark.parametrize(
    ("flags", "table", "view"),
    [
        (["--target", "dev"], "dev_main.users", "dev_masked.users"),
        (["--target", "flat"], "flat.users", "flat.masked__users"),
        (["--branch", "b"], "branch__b.users", "branch__b.masked__users"),
        (["--shadow"], "main.users_rocky_shadow", "main.masked__users_rocky_shadow"),
        (["--shadow", "--shadow-schema", "s"], "s.users", "s.masked__users"),
    ],
)
def test_a_redirected_run_has_views_of_its_own(people, flags, table, view):
    targets = '[targets.dev]\nschema = "dev_{schema}"\n[targets.flat]\nschema = "flat"'
    people.configure(PUBLISHING + targets)
    people.command("branch", "create", "b")
    people.run()
    before = people.tables()
    people.model("users", "SELECT 2 AS id, email FROM raw.people")
    people.run(*flags, "--env", "dev")
    assert people.tables() - before == {table, view}
    assert shown(people) == USERS
    people.run()
    assert shown(people) == {"id": 2, "email": "***"}
    assert shown(people, view) == {"id": 2, "email": "ada@example.com"}
    assert people.command("branch", "delete", "b").code == 0


def test_a_target_with_its_own_file_has_its_views_there(people, tmp_path):
    people.configure(PUBLISHING + '[targets.dev]\npath = "dev/shop.duckdb"')
    (people.root / "dev").mkdir()
    people.run()
    people.model("users", "SELECT 2 AS id, email FROM raw.people")
    people.run("--target", "dev")
    assert shown(people) == USERS
    with duckdb.connect(shutil.copy(people.root / "dev/shop.duckdb", tmp_path / "x.db")) as copy:
        assert copy.execute("FROM masked.users").fetchall() == [(2, "***")]


def test_no_table_is_redirected_among_the_masked_views(people):
    people.model("other", "SELECT email FROM raw.people")
    message = people.refused("run", "--model", "other", "--shadow", "--shadow-schema", "masked")
    assert "in the schema of production's masked views" in message


def test_a_dry_run_publishes_nothing(people):
    people.run()
    people.run("--dry-run", "--env", "dev")
    assert shown(people) == USERS


def test_without_a_masked_schema_the_run_says_that_masks_are_not_enforced(people):
    people.configure(MASKS)
    assert "masks are not enforced on users" in people.run().stderr
    assert people.tables() == {"raw.people", "main.users"}
    assert "masks are not enforced" not in people.run("--env", "dev").stderr
    assert "did you mean 'prod'?" in people.run("--env", "prd").stderr


def test_a_project_without_governance_does_not_load_it(shop):
    shop.model("orders", "FROM raw.orders")
    imports = shop.process("run", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "rocky_engine.run.runner" in imports
    assert "rocky_engine.governance.views" not in imports
