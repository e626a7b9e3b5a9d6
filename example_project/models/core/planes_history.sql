---toml
intent = "Every version of each aircraft's registration. The source keeps only the latest."

[strategy]
type = "snapshot"
unique_key = "tail_number"
check_cols = ["model", "seats"]
hard_deletes = "invalidate"
---
SELECT tail_number, model, seats
FROM stg_planes
