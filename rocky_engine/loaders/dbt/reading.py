"""Turns dbt's manifest, in the form of `manifest.json`, into our own values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

from pydantic_core import to_jsonable_python

from rocky_engine.errors import HIDDEN
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.comments import bare_python, bare_template
from rocky_engine.loaders.dbt.nodes import DbtColumn, DbtNode, DbtSource, DbtTest
from rocky_engine.model.model import Skip
from rocky_engine.paths import label
from rocky_engine.settings import Settings, validate
from rocky_engine.sql.names import fold, literal

Entry = Mapping[str, Any]  # of one node, source or macro

_STORED = ("model", "seed", "snapshot")
_DESCRIPTIVE = {"tags", "meta", "docs", "group", "access", "enabled", "freshness", "on_error"}
_HOOKS = ("pre-hook", "post-hook", "sql_header")
# A call of `var`, with the variable's name unless that is computed.
_VARIABLE = re.compile(r"""\bvar\(\s*(?:['"]([^'"]+)['"]\s*[,)])?""")


class _RockyMeta(Settings):
    skip: Skip = Skip.model_construct()


@dataclass(frozen=True)
class ManifestReader:
    entries: Mapping[str, Entry]  # nodes, unit tests, sources and groups, by id
    macros: Mapping[str, Entry]
    builtin_packages: Collection[str]
    package_roots: Mapping[str, Path]
    root: Path
    latest_version_views: bool  # whether a versioned model gets one unless it says otherwise
    secrets: Collection[str] = ()
    variables: Sequence[Mapping[str, Any]] = ()  # the `vars` of each package

    def nodes(self) -> tuple[DbtNode, ...]:
        return tuple(self._node(self.entries[key]) for key in self._names)

    def sources(self) -> tuple[DbtSource, ...]:
        return tuple(
            DbtSource(
                **self._relation(entry, self._name(key), entry["identifier"]),
                source_name=entry["source_name"],
                table_name=entry["name"],
                location=_location(entry),
            )
            for key, entry in self._of_kind("source").items()
        )

    def tests(self) -> tuple[DbtTest, ...]:
        """Of one owner's tests of one name, all but the first get dbt's hash after that."""
        entries = self._of_kind("test", "unit_test")
        tests: dict[tuple[str, str], DbtTest] = {}
        for test in (self._test(entries[key]) for key in sorted(entries)):
            if (test.owner, test.name) in tests:
                suffix = test.id.split(".")[-1] if test.id.count(".") > 2 else digest(test.id)[:10]
                test = test.model_copy(update={"name": f"{test.name}_{suffix}"})
            tests[test.owner, test.name] = test
        return tuple(tests.values())

    def overrides(self) -> str:
        """Return a hash of the project's macros that can take part in a materialization.

        Those are the ones with the name of one of dbt's own, with or without an adapter's prefix,
        and the materializations and strategies that it adds.
        """
        builtin = {
            _plain(macro["name"])
            for macro in self.macros.values()
            if macro["package_name"] in self.builtin_packages
        }
        added = ("materialization_", "get_incremental_", "snapshot_")
        keys = (
            key
            for key, macro in self.macros.items()
            if _plain(macro["name"]) in builtin or _plain(macro["name"]).startswith(added)
        )
        return digest(self._macros(keys))

    def _of_kind(self, *kinds: str) -> dict[str, Entry]:
        return {key: e for key, e in self.entries.items() if e["resource_type"] in kinds}

    @cached_property
    def _names(self) -> dict[str, str]:
        """The name of each stored node. Namesakes get their package's name first."""
        plain = {
            key: entry["name"] + (f"_v{entry['version']}" if entry.get("version") else "")
            for key, entry in self._of_kind(*_STORED).items()
            # A model of another project has no file here, and is only read.
            if not _is_ephemeral(entry) and entry["original_file_path"]
        }
        counts = Counter(map(fold, plain.values()))
        return {
            key: name if counts[fold(name)] == 1 else key.partition(".")[2]
            for key, name in plain.items()
        }

    def _name(self, key: str) -> str:
        entry = self.entries[key]
        if entry["resource_type"] == "source":
            return f"{entry['source_name']}.{entry['name']}"
        return self._names.get(key) or str(entry["name"])

    def _path(self, entry: Entry) -> Path:
        root = self.package_roots.get(entry["package_name"], self.root)
        return root / str(entry["original_file_path"])

    def _relation(self, entry: Entry, name: str, identifier: str) -> dict[str, Any]:
        return {
            "id": entry["unique_id"],
            "name": name,
            "catalog": entry["database"] or "",
            "schema_name": entry["schema"],
            "identifier": identifier,
            "path": self._path(entry),
            "description": entry["description"],
            "columns": tuple(map(DbtColumn.model_validate, entry["columns"].values())),
            "tags": tuple(entry["tags"]),
            "meta": as_json(_meta(entry)),
        }

    def _node(self, entry: Entry) -> DbtNode:
        config, inlined = entry["config"], self._inlined(entry)
        skip = self._skip(entry)
        # What forbids an ephemeral model's skip forbids that of its readers.
        for setting in ("eligible", "deterministic"):
            if any(getattr(self._skip(part), setting) is False for part in inlined):
                skip = skip.model_copy(update={setting: False})
        columns = list(entry["columns"].values())
        constraints = [
            *entry.get("constraints", ()),
            *(c for e in columns for c in e["constraints"]),
        ]
        is_enforced = (config.get("contract") or {}).get("enforced")
        pointer = (config.get("latest_version_pointer") or {}).get("enabled")
        has_pointer = self.latest_version_views if pointer is None else pointer
        version = entry.get("version")
        is_latest = version is not None and str(version) == str(entry["latest_version"])
        return DbtNode(
            **self._relation(entry, self._names[entry["unique_id"]], entry["alias"]),
            kind=entry["resource_type"],
            dbt_name=entry["name"],
            version=str(entry["version"]) if entry.get("version") else None,
            group=config.get("group"),
            group_emails=emails_of(self._groups.get(config.get("group"), {})),
            materialization=config["materialized"],
            is_python=entry.get("language") == "python",
            template=entry["raw_code"],
            parents=self._parents(entry),
            definition=self._definition([entry, *inlined]),
            code_key=self._code_key([entry, *inlined]) if entry["resource_type"] == "model" else "",
            skip=skip,
            config=self._config(entry),
            persisted=as_json([entry["description"], columns, constraints])
            if is_enforced or config.get("persist_docs")
            else None,
            has_hooks=any(map(config.get, _HOOKS)),
            touches_other_tables=bool(
                (is_enforced and any(c["type"] == "foreign_key" for c in constraints))
                or (has_pointer and is_latest)
            ),
        )

    def _test(self, entry: Entry) -> DbtTest:
        is_unit, config = entry["resource_type"] == "unit_test", entry["config"]
        named = [key for key in _depends_on(entry) if key in self.entries]
        attached = None if is_unit else self._attached(entry, named)
        owner = attached or next(iter(named), "")
        return DbtTest(
            id=entry["unique_id"],
            name=entry["name"] + (f"_v{entry['version']}" if entry.get("version") else ""),
            kind="unit" if is_unit else (entry.get("test_metadata") or {}).get("name", "singular"),
            owner=self._name(owner) if owner in self.entries else entry["package_name"],
            is_attached=attached in named,
            definition="" if is_unit else digest(entry["unique_id"], self._definition([entry])),
            column=entry.get("column_name"),
            is_warning=str(config.get("severity")).lower() == "warn",
            parents=self._parents(entry),
            path=self._path(entry),
            description=str(_meta(entry).get("description") or entry["description"]),
            config=self._config(entry),
        )

    def _config(self, entry: Entry) -> dict[str, Any]:
        """Return the settings that count. One with a secret in it becomes a hash that is no SQL."""
        return {
            key: f"{HIDDEN} {digest(value)[:8]}"
            if any(secret in str(value) for secret in self.secrets)
            else as_json(value)
            for key, value in entry["config"].items()
            if key not in _DESCRIPTIVE
        }

    def _attached(self, test: Entry, named: Sequence[str]) -> str | None:
        """Return the id of what a test is a test of. `meta.dagster.ref` says, where dbt cannot."""
        match _meta(test):
            case {"dagster": {"ref": {"name": name} as ref}}:
                meant = (
                    node["unique_id"]
                    for node in (self.entries[key] for key in named)
                    if node["name"] == name
                    and ref.get("package") in (None, node["package_name"])
                    and str(ref.get("version")) == str(node.get("version"))
                )
                return next(meant, None)
        return named[0] if len({*named}) == 1 else test.get("attached_node")

    @cached_property
    def _groups(self) -> dict[str, Entry]:
        return {group["name"]: group for group in self._of_kind("group").values()}

    def _definition(self, parts: Sequence[Entry]) -> str:
        macros = self._macros(key for part in parts for key in part["depends_on"]["macros"])
        texts = (*(part["raw_code"] + _settings(part) for part in parts), *macros.values())
        names = {name for text in texts for name in _VARIABLE.findall(text)}
        return digest(
            [(part["raw_code"], part["checksum"], _settings(part)) for part in parts],
            macros,
            # A computed name could be any.
            sorted(pair for pair in self._variables if pair[0] in names or "" in names),
        )

    def _code_key(self, parts: Sequence[Entry]) -> str:
        macros = self._macros(key for part in parts for key in part["depends_on"]["macros"])
        texts = (
            (bare_python if part.get("language") == "python" else bare_template)(part["raw_code"])
            for part in parts
        )
        return digest([*texts], sorted(map(bare_template, macros.values())))[:16]

    @cached_property
    def _variables(self) -> list[tuple[str, str]]:
        """The name and value of each variable, also of those that are set for one package."""

        def pairs(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
            for name, value in values.items():
                yield str(name), repr(value)
                if name in self.package_roots and isinstance(value, Mapping):
                    yield from pairs(value)

        return [pair for values in self.variables for pair in pairs(values)]

    def _skip(self, entry: Entry) -> Skip:
        ours, file = _meta(entry).get("rocky", {}), label(self._path(entry), self.root)
        return validate(_RockyMeta, ours, f"{file}: meta.rocky").skip

    def _inlined(self, entry: Entry) -> list[Entry]:
        """Return the ephemeral models that dbt puts inside this node's SQL."""
        found: dict[str, Entry] = {}
        pending = list(_depends_on(entry))
        for key in pending:
            if key not in found and key in self.entries and _is_ephemeral(self.entries[key]):
                found[key] = self.entries[key]
                pending += _depends_on(found[key])
        return [found[key] for key in sorted(found)]

    def _parents(self, entry: Entry) -> tuple[str, ...]:
        named = (key for part in (entry, *self._inlined(entry)) for key in _depends_on(part))
        return tuple(
            key for key in dict.fromkeys(named) if key in self._names or key.startswith("source.")
        )

    def _macros(self, start: Iterable[str]) -> dict[str, str]:
        """Return the text of these macros and of all that they call, without dbt's own."""
        found: dict[str, str] = {}
        pending = list(start)
        for key in pending:
            macro = self.macros.get(key)
            if macro and key not in found and macro["package_name"] not in self.builtin_packages:
                found[key] = macro["macro_sql"]
                pending += macro["depends_on"]["macros"]
        return found


def as_json(value: Any) -> Any:
    """YAML also has dates and keys that are no text, and dbt makes a time of a batch's `begin`."""
    return to_jsonable_python(value, fallback=str)


def emails_of(group: Entry) -> tuple[str, ...]:
    emails = (group.get("owner") or {}).get("email") or ()
    return (emails,) if isinstance(emails, str) else tuple(emails)


def _depends_on(entry: Entry) -> list[str]:
    return list(entry["depends_on"].get("nodes", ()))


def _is_ephemeral(entry: Entry) -> bool:
    return bool(entry["config"].get("materialized") == "ephemeral")


def _meta(entry: Entry) -> dict[str, Any]:
    return {**entry.get("meta", {}), **(entry["config"].get("meta") or {})}


def _location(source: Entry) -> str | None:
    """Return a source's `external_location` as SQL, with its placeholders filled in."""
    names = {key: source[key] for key in ("name", "identifier", "schema", "database")}
    values = names | _meta(source) | dict(source["config"])
    written, style = values.get("external_location"), values.get("formatter")
    if not isinstance(written, str) or "plugin" in values:
        return None
    try:
        if style == "template":
            text = Template(written).substitute(values)
        else:
            text = written % values if style == "oldstyle" else written.format_map(values)
    except (LookupError, ValueError, TypeError, AttributeError):
        return None  # dbt reports it, where a model reads the source
    return text if "(" in text or text.startswith("'") else literal(text)


def _settings(entry: Entry) -> str:
    """Return a node's settings as they are written, which is the same for every target."""
    written = entry["unrendered_config"].items()
    return repr(sorted((key, value) for key, value in written if key not in _DESCRIPTIVE))


def _plain(macro: str) -> str:
    """Return a macro's name without the prefix by which it is dispatched."""
    return macro.partition("__")[2] or macro
