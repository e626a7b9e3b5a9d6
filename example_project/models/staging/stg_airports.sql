---toml
intent = "Each airport's code, name, position and time zone."
---
SELECT
    faa AS airport_code,
    name AS airport_name,
    lat AS latitude,
    lon AS longitude,
    tzone AS time_zone
FROM raw.airports
