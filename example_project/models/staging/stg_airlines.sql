SELECT
    carrier AS carrier_code,
    regexp_replace(name, ',? (Inc|Co)\.$', '') AS carrier_name
FROM raw.airlines
