"""The documents of `rocky compile`, `lineage` and `metrics`, from the files as they are now."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from rocky_engine import api
from rocky_engine.server.responses import Refusal


def compiled(site: api.SchedulerScope, request: Request) -> api.Document:
    return api.compile_report(_pipeline(site, request), {})


def lineage(site: api.SchedulerScope, request: Request) -> api.Document:
    graph = api.compile(_pipeline(site, request), {}, require_values=False)
    model, column = request.path_params["model"], request.path_params.get("column")
    with _not_found("model"):
        graph.find(model)
    if column is None:
        return api.model_lineage(graph, model)
    with _not_found("column"):
        return api.column_trace(graph, model, column)


def metrics(site: api.SchedulerScope, request: Request) -> api.Document:
    project = site.reread()
    # With one store for all, any pipeline's is the model's.
    is_shared = len(set(map(site.store_of, site.project.pipelines))) == 1
    owner = next(iter(site.project.pipelines)) if is_shared else _pipeline(site, request).name
    with _not_found("model"):
        return api.metrics_report(
            site.store_of(owner), request.path_params["model"], lambda: project
        )


def _pipeline(site: api.SchedulerScope, request: Request) -> api.Pipeline:
    project = site.reread()
    if name := request.query_params.get("pipeline"):
        with _not_found("pipeline"):
            api.require_pipeline(project, name)
    elif len(project.transformations) > 1:
        # rocky-sdk names none. Without a server, it would ask for the one in models/.
        names, usual = project.transformations, project.root / "models"
        owners = [each for each in names if project.models_location(each)[0] == usual]
        if len(owners) != 1:
            hint = f"add ?pipeline= with one of {', '.join(names)}"
            raise Refusal(400, "pipeline_required", "the project has several pipelines", hint)
        name = owners[0]
    return project.pipeline(name or None)


@contextmanager
def _not_found(what: str) -> Iterator[None]:
    try:
        yield
    except api.StateError:
        raise
    except api.RockyError as error:
        raise Refusal(404, f"{what}_not_found", error.message, error.hint) from None
