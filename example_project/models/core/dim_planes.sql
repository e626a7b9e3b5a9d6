---toml
intent = "One row for each aircraft."
---
SELECT
    tail_number,
    manufacturer,
    model,
    seats,
    2013 - built_year AS age_years
FROM stg_planes
