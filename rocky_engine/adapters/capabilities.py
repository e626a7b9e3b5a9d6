"""What a warehouse can do. Code outside this package asks that, and never which one it has."""

from enum import StrEnum


class Capability(StrEnum):
    """Each value completes the sentence "... needs a warehouse that has ..."."""

    TRANSACTIONS = "transactions over several statements"
    CHECKSUMS = "exact checksums of rows"
    LOCAL_ENGINE = "an engine that runs on this machine"
    MATERIALIZED_VIEWS = "materialized views"
    DYNAMIC_TABLES = "dynamic tables"
    MASKED_VIEWS = "masked views"
    MASKING_POLICIES = "masking policies"
    POLICIES_ON_VIEWS = "masking policies on views"
    RETENTION = "a retention for each table"
