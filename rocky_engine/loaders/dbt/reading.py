"""Turns dbt's manifest, in the form of `manifest.json`, into our own values."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rocky_engine.errors import HIDDEN
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.nodes import DbtColumn, DbtNode, DbtSource, DbtTest
from rocky_engine.model.model import Skip
from rocky_engine.paths import label
from rocky_engine.settings import Settings, validate
from rocky_engine.sql.names import fold

Entry = Mapping[str, Any]  # of one node, source or macro

_STORED = ("model", "seed", "snapshot")
_DESCRIPTIVE = {"tags", "meta", "docs", "group", "access", "enabled", "freshness", "on_error"}
_HOOKS = ("pre-hook", "post-hook", "sql_header")


class _RockyMeta(Settings):
    skip: Skip = Skip.model_construct()


@dataclass(frozen=True)
class ManifestReader:
    entries: Mapping[str, Entry]  # nodes, unit tests and sources, by id
    macros: Mapping[str, Entry]
    builtin_packages: Collection[str]
    package_roots: Mapping[str, Path]
    root: Path
    latest_version_views: bool  # whether a versioned model gets one unless it says otherwise
    secrets: Collection[str] = ()

    def nodes(self) -> tuple[DbtNode, ...]:
        return tuple(self._node(self.entries[key]) for key in self._names)

    def sources(self) -> tuple[DbtSource, ...]:
        return tuple(
            DbtSource(
                **self._relation(entry, self._name(key), entry["identifier"]),
                source_name=entry["source_name"],
                table_name=entry["name"],
            )
            for key, entry in self._of_kind("source").items()
        )

    def tests(self) -> tuple[DbtTest, ...]:
        return tuple(map(self._test, self._of_kind("test", "unit_test").values()))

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
        return self._macros_key(
            key
            for key, macro in self.macros.items()
            if _plain(macro["name"]) in builtin or _plain(macro["name"]).startswith(added)
        )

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
            "meta": _meta(entry),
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
        parts = (entry, *inlined)
        return DbtNode(
            **self._relation(entry, self._names[entry["unique_id"]], entry["alias"]),
            kind=entry["resource_type"],
            materialization=config["materialized"],
            is_python=entry.get("language") == "python",
            template=entry["raw_code"],
            parents=self._parents(entry),
            definition=digest(
                [(part["raw_code"], part["checksum"], _settings(part)) for part in parts],
                self._macros_key(key for part in parts for key in part["depends_on"]["macros"]),
            ),
            skip=skip,
            config=self._config(entry),
            persisted=[entry["description"], columns, constraints]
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
        owner = entry.get("attached_node") or next(iter(named), "")
        return DbtTest(
            id=entry["unique_id"],
            name=entry["name"] + (f"_v{entry['version']}" if entry.get("version") else ""),
            kind="unit" if is_unit else (entry.get("test_metadata") or {}).get("name", "singular"),
            owner=self._name(owner) if owner in self.entries else entry["package_name"],
            column=entry.get("column_name"),
            is_warning=str(config.get("severity")).lower() == "warn",
            parents=self._parents(entry),
            path=self._path(entry),
            description=entry["description"],
            config=self._config(entry),
        )

    def _config(self, entry: Entry) -> dict[str, Any]:
        """Return the settings that count. One with a secret in it becomes a hash that is no SQL."""
        return {
            key: f"{HIDDEN} {digest(value)[:8]}"
            if any(secret in str(value) for secret in self.secrets)
            else value
            for key, value in entry["config"].items()
            if key not in _DESCRIPTIVE
        }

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

    def _macros_key(self, start: Iterable[str]) -> str:
        """Return a hash of these macros and of all that they call, without dbt's own."""
        found: dict[str, str] = {}
        pending = list(start)
        for key in pending:
            macro = self.macros.get(key)
            if macro and key not in found and macro["package_name"] not in self.builtin_packages:
                found[key] = macro["macro_sql"]
                pending += macro["depends_on"]["macros"]
        return digest(found)


def _depends_on(entry: Entry) -> list[str]:
    return list(entry["depends_on"].get("nodes", ()))


def _is_ephemeral(entry: Entry) -> bool:
    return bool(entry["config"].get("materialized") == "ephemeral")


def _meta(entry: Entry) -> dict[str, Any]:
    return {**entry.get("meta", {}), **(entry["config"].get("meta") or {})}


def _settings(entry: Entry) -> str:
    """Return a node's settings as they are written, which is the same for every target."""
    written = entry["unrendered_config"].items()
    return repr(sorted((key, value) for key, value in written if key not in _DESCRIPTIVE))


def _plain(macro: str) -> str:
    """Return a macro's name without the prefix by which it is dispatched."""
    return macro.partition("__")[2] or macro
