"""Whether each adapter's files can be opened, or its server can be reached and lets us in."""

from collections.abc import Iterator
from dataclasses import dataclass

from rocky_engine.adapters.adapter import adapter_types
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.errors import FailureKind, RockyError, WarehouseError
from rocky_engine.health import Health, HealthFinding
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.sql.names import TableName


@dataclass(frozen=True)
class ServerHealth:
    """What one connection shows: whether the server answers, and whether it lets us in."""

    reach: HealthFinding
    login: HealthFinding


def check_adapters(project: Project) -> Iterator[HealthFinding]:
    for name, profiled in project.dbt_adapters().items():
        yield from profiled.check_storage(name)
    if not (project.config.adapter or project.dbt_folders):
        hint = 'add [adapter] with type = "duckdb" and path = "warehouse.duckdb"'
        yield HealthFinding(Health.CRITICAL, "no adapter is declared", hint)
    used = {project.pipelines[name].target.adapter for name in project.transformations}
    for name, adapter in project.config.adapter.items():
        if adapter.type not in adapter_types():
            yield HealthFinding(
                Health.CRITICAL if name in used else Health.WARNING,
                f"adapter '{name}' is of type '{adapter.type}', which is not built in this version",
                f"use one of {', '.join(adapter_types())}",
            )
        yield from project.bind(adapter).check_storage(name)


def try_servers(project: Project) -> Iterator[ServerHealth]:
    built = (*project.replications, *project.transformations)
    users = {project.pipelines[name].target.adapter: name for name in built}
    for name, adapter in project.config.adapter.items():
        needs_no_server = project.bind(adapter).can(Capability.LOCAL_ENGINE)
        if needs_no_server or adapter.type not in adapter_types():
            continue
        if name in users:
            yield _try_server(name, project.pipeline(users[name]))
        else:
            unused = HealthFinding(
                Health.WARNING, f"adapter '{name}' was not tried: no pipeline uses it"
            )
            yield ServerHealth(unused, unused)


def _try_server(name: str, pipeline: Pipeline) -> ServerHealth:
    def failed(error: RockyError) -> HealthFinding:
        return HealthFinding(Health.CRITICAL, f"adapter '{name}': {error.message}", error.hint)

    try:
        pipeline.adapter.require_login()
    except RockyError as error:
        return ServerHealth(failed(error), failed(error))
    login = HealthFinding(Health.WARNING, f"the credentials of adapter '{name}' were not tried")
    default = TableName(pipeline.adapter.namespace.catalog, pipeline.adapter.namespace.schema, "")
    try:
        with pipeline.adapter.open([], lambda _: None) as warehouse:
            with warehouse.session() as session:
                stop_on_ctrl_c(lambda: session.execute("SELECT 1"), warehouse.interrupt)
            login = HealthFinding(Health.HEALTHY, f"adapter '{name}' signs in")
            warehouse.catalog([default] if default.catalog else [])
    except RockyError as error:
        is_refused = isinstance(error, WarehouseError) and error.kind is FailureKind.AUTH_FAILED
        return ServerHealth(failed(error), failed(error) if is_refused else login)
    return ServerHealth(HealthFinding(Health.HEALTHY, f"{pipeline.adapter.address} answers"), login)
