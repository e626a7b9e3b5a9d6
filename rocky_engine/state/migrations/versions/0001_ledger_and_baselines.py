"""The ledger, the recipes and the skip baselines."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    identity = op.create_table(
        "store_identity",
        sa.Column("store_id", sa.Text, primary_key=True),
        sa.Column("swept_at", sa.DateTime),
    )
    op.bulk_insert(identity, [{"store_id": secrets.token_hex(6)}])
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False, unique=True),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime, index=True),
        sa.Column("status", sa.Text),
        sa.Column("trigger", sa.Text, nullable=False),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("branch", sa.Text),
        sa.Column("whole_pipeline", sa.Boolean, nullable=False),
        sa.Column("adapter_type", sa.Text, nullable=False),
        sa.Column("config_hash", sa.Text, nullable=False),
        sa.Column("dagster_run_id", sa.Text, index=True),
        sa.Column("submission_id", sa.Text),
        sa.Column("request", sa.JSON),
        sa.Column("resumed_from", sa.Text),
        sa.Column("budget_breaches", sa.JSON, nullable=False),
        sa.Column("triggering_identity", sa.Text),
        sa.Column("session_source", sa.Text, nullable=False),
        sa.Column("git_commit", sa.Text),
        sa.Column("git_branch", sa.Text),
        sa.Column("idempotency_key", sa.Text, index=True),
        sa.Column("target_catalog", sa.Text, nullable=False),
        sa.Column("hostname", sa.Text, nullable=False),
        sa.Column("rocky_version", sa.Text, nullable=False),
    )
    op.create_table(
        "executions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run", sa.Integer, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("model_key", sa.Text, nullable=False),
        sa.Column("model_name", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("decision", sa.Text, nullable=False),
        sa.Column("causes", sa.JSON, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime, nullable=False),
        sa.Column("duration_ms", sa.BigInteger, nullable=False),
        sa.Column("probe_ms", sa.BigInteger, nullable=False),
        sa.Column("saved_ms", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Float, nullable=False),
        sa.Column("saved_usd", sa.Float, nullable=False),
        sa.Column("rows_affected", sa.BigInteger),
        sa.Column("row_count", sa.BigInteger),
        sa.Column("column_count", sa.Integer),
        sa.Column("bytes_scanned", sa.BigInteger),
        sa.Column("bytes_written", sa.BigInteger),
        sa.Column("tenant", sa.Text),
        sa.Column("warehouse", sa.Text, nullable=False),
        sa.Column("table_catalog", sa.Text, nullable=False),
        sa.Column("table_schema", sa.Text, nullable=False),
        sa.Column("table_name", sa.Text, nullable=False),
        sa.Column("build_id", sa.Text, index=True),
        sa.Column("data_version", sa.Text),
        sa.Column("output_hash", sa.Text),
        sa.Column("strategy", sa.Text, nullable=False),
        sa.Column("definition_key", sa.Text, nullable=False),
        sa.Column("logic_key", sa.Text, nullable=False),
        sa.Column("sql_hash", sa.Text, nullable=False),
        sa.Column("recipe_hash", sa.Text, nullable=False, index=True),
        sa.Column("env_hash", sa.Text, nullable=False),
        sa.Column("input_hash", sa.Text),
        sa.Column("input_proof_class", sa.Text),
        sa.Column("hash_scheme", sa.Text, nullable=False),
        sa.Column("inputs", sa.JSON),
        sa.Column("provenance", sa.JSON),
        sa.Column("deferred", sa.JSON, nullable=False),
        sa.Column("checks", sa.JSON, nullable=False),
        sa.Column("partitions", sa.JSON, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Index("ix_executions_model", "model_key", "run"),
    )
    op.create_table(
        "recipes",
        sa.Column("recipe_hash", sa.Text, primary_key=True),
        sa.Column("recipe", sa.JSON, nullable=False),
    )
    op.create_table(
        "baselines",
        sa.Column("table_key", sa.Text, primary_key=True),
        sa.Column("history", sa.Text, nullable=False),
    )
    op.create_table(
        "branches",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("description", sa.Text),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("created_by", sa.Text),
    )
    op.create_table(
        "schedule_holds",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("held_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "quality_snapshots",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("model_key", sa.Text, nullable=False),
        sa.Column("taken_at", sa.DateTime, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("null_rates", sa.JSON, nullable=False),
        sa.Column("freshness_lag_seconds", sa.BigInteger),
        sa.Index("ix_quality_snapshots_model", "model_key", "id"),
    )
    op.create_table(
        "dag_snapshots",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("taken_at", sa.DateTime, nullable=False),
        sa.Column("parents", sa.JSON, nullable=False),
    )
    op.create_table(
        "schema_cache",
        sa.Column("table_key", sa.Text, primary_key=True),
        sa.Column("cached_at", sa.DateTime, nullable=False),
        sa.Column("columns", sa.JSON, nullable=False),
    )
