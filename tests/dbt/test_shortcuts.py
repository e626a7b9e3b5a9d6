"""dbt leaves the same log and files with our shortcuts as without them."""

import json
import re
from copy import deepcopy

from rocky_engine.loaders.dbt.internals import shortcuts

SCHEMA = """
models:
  - name: orders
    config: {meta: {fields: {a: 1}, owners: [é, null], since: 2026-01-01}}
    columns:
      - name: id
        data_tests:
          - accepted_values: {arguments: {values: "{{ [1, var('last', 2)] }}", quote: false}}
          - relationships: {arguments: {to: "ref('plain')", field: id}}
  - name: plain
    config: {meta: {fields: {a: 1.5}, owners: [é, null]}}
"""


def with_models(project):
    project.model("plain", "from {{ source('raw', 'orders') }}")
    project.model("orders", "from {{ ref('plain') }} -- é")
    project.write("models/schema.yml", SCHEMA)


def test_each_event_is_what_dbt_would_have_made(shop, monkeypatch):
    pairs, quick = [], shortcuts._filled_event

    def both(original, fields, empty):
        made = quick(original, fields, type(empty)())
        pairs.append((deepcopy(made), original(fields, empty)))
        return made

    monkeypatch.setattr(shortcuts, "_filled_event", both)
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or dbt raises on the date in `meta`
    with_models(shop)
    shop.gated()
    assert len(pairs) > 100
    assert not [pair for pair in pairs if pair[0] != pair[1]]


def test_the_artifacts_are_dbts_also_where_every_node_skips(twins):
    def files(project):
        target = project.root / "target"
        found = {p.relative_to(target): p.read_text() for p in target.glob("compiled/**/*.sql")}
        nodes = json.loads((target / "manifest.json").read_text())["nodes"]
        # dbt adds to `depends_on` the macros that ran the node.
        varying = dict.fromkeys(("created_at", "build_path", "depends_on"))
        return found, {key: node | varying for key, node in nodes.items()}

    for project in twins.both:
        with_models(project)
        project.write("models/schema.yml", SCHEMA.replace(", since: 2026-01-01", ""))
    twins.run()
    twins.ours.write("target/compiled/shop/models/plain.sql", "edited")
    assert twins.run().skipped == {"plain", "orders"}
    assert len(files(twins.ours)[0]) == 4
    assert files(twins.ours) == files(twins.plain)


def test_the_log_is_still_rotated_and_scrubbed(shop, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_WORD", "swordfish")
    shop.model("told", "{{ log('sword' ~ 'fish is the word') }} select 1 as n")
    shop.run("--", "--log-file-max-bytes", "5000")
    logs = [path.read_text() for path in (shop.root / "logs").iterdir()]
    assert len(logs) > 1
    assert max(map(len, logs)) <= 5000
    assert {*re.findall(r"(\S+) is the word", "".join(logs))} == {"*****"}
