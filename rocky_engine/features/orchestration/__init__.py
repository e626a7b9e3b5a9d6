"""What an orchestrator needs of the engine, in terms that do not depend on Dagster."""
