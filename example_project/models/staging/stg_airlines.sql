---toml
intent = "Each airline's code and name, without its legal form."
---
SELECT
    carrier AS carrier_code,
    regexp_replace(name, ',? (Inc|Co)\.$', '') AS carrier_name
FROM raw.airlines
