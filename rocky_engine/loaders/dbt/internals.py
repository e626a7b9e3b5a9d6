"""All contact with dbt but `externals.py`. It runs only in the process that `process.py` starts.

`dbtRunner` is dbt's one supported entry, and it offers no way to look at a node between rendering
and running it. So a few private methods are wrapped, for as long as one command lasts.
`tests/dbt/test_contract.py` names each, and fails when a release of dbt moves one.
"""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from traceback import walk_tb
from typing import Any, Protocol, TypeVar
from unittest.mock import patch

import dbt.compilation
import dbt.parser.manifest
import yaml
from dbt.adapters.factory import get_adapter, get_adapter_package_names
from dbt.adapters.sql import SQLConnectionManager
from dbt.artifacts.resources import DeferRelation
from dbt.artifacts.schemas.results import NodeStatus, RunStatus, TestStatus
from dbt.artifacts.schemas.run import RunResult
from dbt.cli.main import dbtRunner
from dbt.clients.jinja import MacroGenerator
from dbt.config.profile import read_profile
from dbt.events.types import (
    GenericExceptionOnRun,
    MainEncounteredError,
    MainStackTrace,
    RunResultError,
)
from dbt.flags import get_flags
from dbt.graph.selector_methods import StateSelectorMethod
from dbt.task.base import BaseRunner
from dbt.task.build import BuildTask
from dbt.task.run import MicrobatchBatchRunner, MicrobatchModelRunner
from dbt_common.clients.jinja import MacroFuzzEnvironment
from dbt_common.events.base_types import EventLevel
from dbt_common.events.contextvars import task_contextvars
from dbt_common.exceptions import DbtBaseException, DbtRuntimeError

from rocky_engine.errors import ProjectError, RockyError
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt import process, profiles
from rocky_engine.loaders.dbt.memo import Memo
from rocky_engine.loaders.dbt.nodes import DbtProject
from rocky_engine.loaders.dbt.reading import ManifestReader
from rocky_engine.sql.names import TableName, literal

T = TypeVar("T")

_MOST_BATCHES = 100
_TELEMETRY = "SEND_ANONYMOUS_USAGE_STATS"
_FAILED = (NodeStatus.Error, NodeStatus.RuntimeErr, NodeStatus.PartialSuccess)


@dataclass(frozen=True)
class Report:
    """What dbt says of one node."""

    id: str
    error: str | None  # why it could not be run
    was_run: bool = True  # False if a failure above held it back
    failures: int = 0  # of a test: what it counted
    is_failure: bool = False
    is_warning: bool = False
    message: str = ""
    rows_affected: int | None = None


class Watcher(Protocol):
    """Hears what dbt does on one thread. Either method may wait, or raise to prevent it."""

    def statement(self, sql: str | None) -> AbstractContextManager[object]:
        """Enclose a statement. None stands for a write by one of the adapter's plugins."""

    def custom_macro(self, name: str) -> None:
        """Hear that a macro which is not dbt's own is about to run."""

    def of_rendering(self) -> "Watcher":
        """Return what watches a batch of a microbatch model, while that is rendered."""


class Supervisor(Protocol):
    def started(self) -> None:
        """Hear that the schemas exist and the `on-run-start` hooks have run."""

    def render(self, step: "Step") -> None:
        """Have a node rendered. This and `run` are called on several threads."""

    def run(self, step: "Step") -> None:
        """Have a rendered node run or skipped."""

    def report(self, report: Report) -> None: ...

    def cancel(self) -> None:
        """Hear that dbt stops early. It waits for the nodes under way, and reports none of them."""

    def ending(self) -> Watcher:
        """Hear that the nodes are done, and return what watches the `on-run-end` hooks."""


class _Thread(threading.local):
    watcher: Watcher | None = None
    batch_error: BaseException | None = None


_thread = _Thread()


@contextmanager
def _watched(watcher: Watcher | None) -> Iterator[None]:
    before, _thread.watcher = _thread.watcher, watcher
    try:
        yield
    finally:
        _thread.watcher = before


class Step:
    """One node, on the thread and the connection that dbt gives it."""

    def __init__(self, runner: Any, manifest: Any) -> None:
        self._runner, self._manifest = runner, manifest
        self._compile, self._run = runner.compile, runner.run
        self.node: Any = runner.node
        self.id: str = runner.node.unique_id
        self.has_batches = isinstance(runner, MicrobatchModelRunner)
        self.result: Any = None

    def render(self, watcher: Watcher) -> str:
        """Return the node's code as dbt will run it. A seed or a unit test has none."""
        with _watched(watcher):
            self.node = self._compile(self._manifest)
        return getattr(self.node, "compiled_code", None) or ""

    def render_batches(self, watcher: Watcher) -> list[str]:
        """Return the SQL of each batch of a microbatch model, and then a query of their bounds.

        dbt renders them again to run. A first build may have thousands, and then none is returned.
        """
        runner = self._runner
        batches = runner.get_batches(self.node)
        if len(batches) > _MOST_BATCHES:
            return [""]
        bounds = f"SELECT {literal(' '.join(str(t) for span in batches.values() for t in span))}"
        of_batch = partial(MicrobatchBatchRunner, runner.config, runner.adapter)
        with _watched(watcher):
            queries = [
                of_batch(deepcopy(self.node), 0, 0, index, batches, True, True)
                .compile(self._manifest)
                .compiled_code
                for index in batches
            ]
        return [*queries, bounds]

    def run(self, watcher: Watcher) -> bool:
        """Run it, and return whether that succeeded. Most failures are raised instead."""
        _thread.batch_error = None
        with _watched(watcher):
            self.result = self._run(self.node, self._manifest)
        if _thread.batch_error:  # dbt's own message only counts the batches
            self.result.message += f": {_thread.batch_error}"
        return self.result.status not in _FAILED

    def skip(self, message: str) -> None:
        """Leave it out. To dbt it has succeeded, so its tests and its children go on."""
        is_test = self.node.resource_type in ("test", "unit_test")
        self.result = RunResult(
            node=self.node,
            status=TestStatus.Pass if is_test else RunStatus.Success,
            timing=[],
            thread_id=threading.current_thread().name,
            execution_time=0,
            message=message,
            adapter_response={"_message": message},
            failures=0 if is_test else None,
            batch_results=None,
        )


class Build:
    """A `dbt build` that has parsed the project, and has not yet touched the warehouse."""

    def __init__(self, task: Any, run: Callable[[Any], Any]) -> None:
        self.task, self._run = task, run
        self._manifest = task.manifest
        self.is_full_refresh = bool(get_flags().FULL_REFRESH)
        self.is_empty = bool(get_flags().EMPTY)
        self.stores_failures = bool(get_flags().STORE_FAILURES)
        self.threads: int = task.config.threads
        self.result: Any = None
        self._errors: list[Report] = []

    @cached_property
    def secrets(self) -> list[str]:
        return profiles.secrets_in(self._output)

    @cached_property
    def variables(self) -> str:
        """A hash of the project's variables, and of those of the environment that it reads."""
        config = self.task.config
        return digest(repr([config.vars.to_dict(), config.cli_vars]), dict(self._manifest.env_vars))

    def overriding(self, *names: str) -> str | None:
        """Return a macro of the project or its packages that can replace one of these of dbt's."""
        prefixes = ("", "default__", f"{self.task.config.credentials.type}__")
        own = (prefix + name for name in names for prefix in prefixes)
        return next((name for name in own if name in self._custom_macros), None)

    @cached_property
    def _custom_macros(self) -> set[str]:
        macros = self._manifest.macros.values()
        return {macro.name for macro in macros if macro.package_name not in self._builtin_packages}

    @cached_property
    def _output(self) -> dict[str, Any]:
        return dict(self.task.config.credentials.to_dict(omit_none=True))

    @cached_property
    def _builtin_packages(self) -> frozenset[str]:
        return frozenset(get_adapter_package_names(self.task.config.credentials.type))

    @cached_property
    def project(self) -> DbtProject:
        config, manifest, flags = self.task.config, self._manifest, get_flags()
        kind, root = config.credentials.type, Path(config.project_root).resolve()
        packages = {
            name: package
            for name, package in config.load_dependencies().items()
            if name not in self._builtin_packages
        }
        roots = {name: root / package.project_root for name, package in packages.items()}
        entries = {**manifest.nodes, **manifest.unit_tests, **manifest.sources, **manifest.groups}
        reader = ManifestReader(
            {key: entry.to_dict(omit_none=False) for key, entry in entries.items()},
            {key: macro.to_dict(omit_none=False) for key, macro in manifest.macros.items()},
            self._builtin_packages,
            roots,
            root,
            bool(getattr(flags, "latest_version_pointer_enabled_by_default", False)),
            secrets=self.secrets,
            variables=[package.vars.to_dict() for package in packages.values()],
        )
        folders = (
            roots[name] / folder
            for name, package in packages.items()
            for folder in {*package.all_source_paths, *package.docs_paths, "dbt_project.yml"}
        )
        variables = {**config.profile_env_vars, **config.project_env_vars, **manifest.env_vars}
        outputs = read_profile(flags.PROFILES_DIR)[config.profile_name]["outputs"]
        return DbtProject(
            name=config.project_name,
            root=root,
            profile=profiles.profile_of(kind, config.target_name, outputs, self._output, root),
            nodes=reader.nodes(),
            sources=reader.sources(),
            tests=reader.tests(),
            model_folders=tuple(root / folder for folder in config.model_paths),
            watched=(*sorted(folders), Path(flags.PROFILES_DIR, "profiles.yml").absolute()),
            variables=tuple(sorted(n for n, v in variables.items() if v not in self.secrets)),
            versions=digest(version("dbt-core"), version("dbt-adapters"), version(f"dbt-{kind}")),
            # These settings choose among macros, or change what dbt's own do.
            overrides=digest(reader.overrides(), repr([config.dispatch, config.flags])),
        )

    def select(self, states: Mapping[str, Callable[[], Collection[str]]]) -> set[str]:
        """Return the ids that dbt's selectors choose.

        `states` gives the ids for each `state:NAME` that we answer, where dbt has no `--state`.
        """
        task = self.task

        def search(original: Any, method: Any, included: Any, name: str) -> Any:
            if name == CHOSEN and name in states:
                return included & self._with_functions(states[name]())
            is_ours = name in states and method.previous_state is None
            return included & {*states[name]()} if is_ours else original(method, included, name)

        with (
            task_contextvars(project_root=task.config.project_root),
            wrapped(StateSelectorMethod, "search", search),
        ):
            task._runtime_initialize()
        task._runtime_initialize = lambda: None
        return {*task.job_queue.get_selected_nodes(), *task.selected_unit_tests}

    def _with_functions(self, ids: Collection[str]) -> set[str]:
        """Add the functions that these nodes call, which no caller can name."""
        nodes, found = {**self._manifest.nodes, **self._manifest.functions}, [*ids]
        for node in (nodes[key] for key in found if key in nodes):
            called = (key for key in node.depends_on_nodes if key in self._manifest.functions)
            found += [key for key in called if key not in found]
        return {*found}

    def defer(self, tables: Mapping[str, TableName]) -> None:
        """Have `ref` give these tables for the nodes of these ids."""
        for key, table in tables.items():
            node = self._manifest.nodes[key]
            node.defer_relation = DeferRelation(
                database=table.catalog,
                schema=table.schema,
                alias=table.table,
                relation_name=table.sql,
                resource_type=node.resource_type,
                name=node.name,
                description=node.description,
                compiled_code=None,
                meta=node.meta,
                tags=node.tags,
                config=node.config,
            )
        self.task.defer_to_manifest = lambda: None
        for flag in ("defer", "favor_state"):
            object.__setattr__(self.task.config.args, flag, True)

    def failures_table(self, test: str) -> TableName:
        node = self._manifest.nodes[test]
        return TableName(node.database, node.schema, node.alias)

    @contextmanager
    def connected(self) -> Iterator[Callable[[], AbstractContextManager[Any]]]:
        """Yield what opens a cursor like those of dbt's nodes, and hold the database open."""
        connections = get_adapter(self.task.config).connections

        @contextmanager
        def cursor() -> Iterator[Any]:
            with closing(connections.env().handle()) as handle:
                yield handle.cursor()

        with ExitStack() as stack:
            # dbt-duckdb would keep the file until the process ends, when the next run has begun.
            stack.callback(getattr(connections, "close_all_connections", lambda: None))
            try:
                with get_adapter(self.task.config).connection_named("rocky"):
                    connections.get_thread_connection().handle.cursor()
                    stack.enter_context(cursor())
            except Exception as error:
                raise ProjectError(
                    profiles.without_secrets(f"dbt cannot connect: {error}", self.secrets),
                    hint="close any program that has the database open, or correct profiles.yml",
                ) from None
            if hasattr(environment := connections.env(), "load_source"):
                stack.enter_context(wrapped(type(environment), "load_source", _plugin_write))
            yield cursor

    def run(self, supervisor: Supervisor, *, writes: bool = True) -> bool:
        """Run the selected nodes, and return False if that was interrupted.

        Without `writes`, no schema is created and no hook runs.
        """
        task, builtin = self.task, self._builtin_packages
        reported: set[str | None] = set()

        def before_run(original: Any, *args: Any) -> Any:
            status = original(*args)
            if process.interrupted.is_set():  # and dbt took that for the failure of a hook
                raise KeyboardInterrupt
            supervisor.started()
            return status

        def after_run(original: Any, *args: Any) -> None:
            with _watched(supervisor.ending()):
                original(*args)

        def handle_result(original: Any, result: Any) -> None:
            supervisor.report(report := _report(result))
            reported.add(report.error)
            original(result)

        def cancel(original: Any, pool: Any) -> None:
            supervisor.cancel()
            # dbt-duckdb fails to cancel a connection that has just closed, and would stop there.
            with wrapped(type(get_adapter(task.config).connections), "cancel", _if_still_open):
                original(pool)

        def level_of_error(event: Any) -> Any:
            is_reported = event.msg.strip() in {*reported, *(r.error for r in self.other_errors)}
            return EventLevel.DEBUG if is_reported else EventLevel.ERROR

        def call_macro(original: Any, generator: Any, *args: Any, **named: Any) -> Any:
            if _thread.watcher and generator.macro.package_name not in builtin:
                _thread.watcher.custom_macro(generator.macro.name)
            return original(generator, *args, **named)

        with ExitStack() as stack:
            wrap = stack.enter_context
            wrap(wrapped(BaseRunner, "compile_and_execute", partial(_supervised, supervisor)))
            wrap(wrapped(SQLConnectionManager, "add_query", _statement))
            wrap(wrapped(MacroGenerator, "__call__", call_macro))
            wrap(self._remembering())
            # Batches stay on their model's thread, where they are watched.
            wrap(patch.object(MicrobatchBatchRunner, "should_run_in_parallel", lambda _: False))
            wrap(patch.object(RunResultError, "level_tag", level_of_error))
            task._cancel_connections = partial(cancel, task._cancel_connections)
            task.before_run = partial(before_run, task.before_run)
            task.after_run = partial(after_run, task.after_run)
            task._handle_result = partial(handle_result, task._handle_result)
            if not writes:
                task.create_schemas = lambda *args: None
                task.get_hooks_by_type = lambda kind: []
            try:
                self.result = self._run(task)
            except KeyboardInterrupt:
                return False
            except DbtBaseException as error:  # such as a hook that cannot be rendered
                self._errors.append(Report("dbt", str(error)))
        return True

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        versions = digest(
            self.project.versions, *map(version, ("dbt-common", "jinja2", "sqlparse"))
        )
        memo = Memo(self.project.root, versions, self.secrets)

        def compile(original: Any, environment: Any, source: Any, *args: Any, **named: Any) -> Any:
            compute = partial(original, environment, source, *args, **named)
            is_plain = isinstance(source, str) and not (args or named)
            return memo.of([type(environment).__name__, source], compute) if is_plain else compute()

        def inject(original: Any, sql: str, ctes: list[Any]) -> Any:
            return memo.of(["", sql, *(cte.sql for cte in ctes)], partial(original, sql, ctes))

        with (
            wrapped(MacroFuzzEnvironment, "compile", compile),
            wrapped(dbt.compilation, "inject_ctes_into_sql", inject),
        ):
            yield
        memo.save()

    @property
    def other_errors(self) -> list[Report]:
        """The failures that are no node's, such as those of hooks."""
        hooks = (r for r in self.task.node_results if r.node.resource_type == "operation")
        return [*self._errors, *(report for report in map(_report, hooks) if report.error)]


CHOSEN = "chosen"  # `state:chosen` selects exactly the nodes that the caller names


def build(arguments: Sequence[str], use: Callable[[Build], T]) -> T:
    """Start `dbt build` in the working directory, and return what `use` makes of it."""
    _keep_telemetry_off()
    secrets = profiles.secrets_as_written(arguments)
    outcome: list[T] = []
    raised: list[BaseException] = []  # by our own code, and the runner would swallow it
    # dbt writes its manifest after parsing, and again at the end. It is large, and once will do.
    manifests: list[Callable[[], None]] = []

    def write_later(original: Any, *args: Any) -> None:
        manifests.append(partial(original, *args))

    def run(original: Any, task: Any) -> Any:
        started = Build(task, original)
        secrets[:] = started.secrets
        try:
            outcome.append(use(started))
        except BaseException as error:
            if type(error).__module__.startswith("dbt"):
                raise
            raised.append(error)
        finally:
            for write in manifests if started.result is None else ():
                write()
        return started.result or []

    with (
        wrapped(BuildTask, "run", run),
        wrapped(dbt.parser.manifest, "write_manifest", write_later),
        # The caller shows each error, so these go only to dbt's log file.
        _quiet(MainStackTrace),
        _quiet(MainEncounteredError),
        _quiet(GenericExceptionOnRun),
        profiles.printing_without(secrets),
    ):
        result = dbtRunner().invoke(["build", "--project-dir", ".", *arguments])
    if raised:
        raise raised[0]
    if not outcome:
        # By now dbt has added the variables of `.env`.
        raise _failure(result.exception, [*secrets, *profiles.secrets_as_written(arguments)])
    return outcome[0]


def _failure(error: BaseException | None, secrets: Sequence[str]) -> BaseException:
    """Return what to raise for an error of dbt's. On some bad files it has only Python's."""
    if isinstance(error, KeyboardInterrupt | RockyError):
        return error
    message = str(error or "dbt did not start").strip()
    hint = profiles.hint_for(message)
    if isinstance(error, UnicodeDecodeError):
        paths = [frame.f_locals.get("path") for frame, _ in walk_tb(error.__traceback__)]
        hint = f"save {paths[-1] or 'each file of the project'} as UTF-8"
    elif error and not type(error).__module__.startswith("dbt"):
        hint = "dbt failed as it read the project or the profile; `dbt parse` shows where"
    return ProjectError(f"dbt: {profiles.without_secrets(message, secrets)}", hint=hint)


def _keep_telemetry_off() -> None:
    """dbt reports its use unless told not to. Here it does so only if it is told to."""
    try:
        flags = yaml.safe_load(Path("dbt_project.yml").read_bytes())["flags"]
        is_asked = flags[_TELEMETRY.lower()] is True
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        is_asked = False
    if not is_asked and f"DBT_ENGINE_{_TELEMETRY}" not in os.environ:
        os.environ.setdefault(f"DBT_{_TELEMETRY}", "false")


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Replace a method with `wrapper`, which gets the original before its own arguments."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **named: wrapper(original, *args, **named))


def _quiet(event: Any) -> AbstractContextManager[Any]:
    return patch.object(event, "level_tag", lambda _: EventLevel.DEBUG)


def _statement(original: Any, manager: Any, sql: str, *args: Any, **named: Any) -> Any:
    with _thread.watcher.statement(sql) if _thread.watcher else nullcontext():
        return original(manager, sql, *args, **named)


def _if_still_open(original: Any, *args: Any) -> None:
    with suppress(Exception):
        original(*args)


def _plugin_write(original: Any, *args: Any) -> Any:
    with _thread.watcher.statement(None) if _thread.watcher else nullcontext():
        return original(*args)


def _supervised(supervisor: Supervisor, original: Any, runner: Any, manifest: Any, ctx: Any) -> Any:
    """Give a node's two phases to the supervisor, inside dbt's own timing and logging."""
    if isinstance(runner, MicrobatchBatchRunner):
        return _batch(partial(original, runner, manifest, ctx), runner)
    step = Step(runner, manifest)

    def compile(_: Any) -> Any:
        supervisor.render(step)
        return step.node

    def run(*_: Any) -> Any:
        supervisor.run(step)
        return step.result

    runner.compile, runner.run = compile, run
    try:
        return original(runner, manifest, ctx)
    except RockyError as error:
        raise DbtRuntimeError(str(error)) from None


def _batch(render_and_run: Callable[[], Any], runner: Any) -> Any:
    """Run one batch inside its model's step, and note the first failure."""
    watcher, run, failed = _thread.watcher, runner.run, runner._build_failed_run_batch_result

    def watched_run(*args: Any) -> Any:
        with _watched(watcher):
            return run(*args)

    def note_failure(*args: Any) -> Any:
        _thread.batch_error = _thread.batch_error or sys.exception()
        return failed(*args)

    runner.run, runner._build_failed_run_batch_result = watched_run, note_failure
    try:
        with _watched(watcher and watcher.of_rendering()):
            return render_and_run()
    except Exception as error:
        _thread.batch_error = _thread.batch_error or error
        raise


def _report(result: Any) -> Report:
    message = str(result.message or "").strip()
    return Report(
        id=result.node.unique_id,
        error=(message or "it failed") if result.status in _FAILED else None,
        was_run=result.status != NodeStatus.Skipped,
        failures=result.failures or 0,
        is_failure=result.status == NodeStatus.Fail,
        is_warning=result.status == NodeStatus.Warn,
        message=message,
        rows_affected=result.adapter_response.get("rows_affected"),
    )
