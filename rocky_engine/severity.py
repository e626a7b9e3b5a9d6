"""What a failed check does. Settings and records share this, and neither imports the other."""

from enum import StrEnum

# The name and the kind of the check on a table's lag. It never blocks, whatever its severity.
FRESHNESS = "freshness"


class CheckSeverity(StrEnum):
    ERROR = "error"  # the build is not published
    WARNING = "warning"
