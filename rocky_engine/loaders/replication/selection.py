"""`--filter KEY=VALUE`"""

from rocky_engine.errors import UsageError, did_you_mean
from rocky_engine.loaders.replication.config import ReplicationConfig
from rocky_engine.model.model import ReplicatedTable
from rocky_engine.sql.names import fold


class Filter:
    def __init__(self, text: str | None, config: ReplicationConfig) -> None:
        self._key, equals, self._value = (part.strip() for part in (text or "").partition("="))
        keys = [*config.source.schema_pattern.names, "id", "table"]
        if text and not (equals and self._value and self._key in keys):
            hint = did_you_mean(self._key, keys, "") if self._key not in keys else ""
            raise UsageError(
                f"--filter {text!r} is not KEY=VALUE with a known key",
                hint=hint or f"the keys are {', '.join(keys)}",
            )

    def takes(self, copy: ReplicatedTable) -> bool:
        if not self._key:
            return True
        known = {"id": copy.source.schema, "table": copy.source.table, **copy.components}
        found = known[self._key]
        return fold(self._value) in map(fold, [found] if isinstance(found, str) else found)
