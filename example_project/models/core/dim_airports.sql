---toml
intent = "One row for each airport, with the part of the country that it serves."
---
SELECT
    airport_code,
    airport_name,
    CASE time_zone
        WHEN 'America/New_York' THEN 'Eastern'
        WHEN 'America/Chicago' THEN 'Central'
        WHEN 'America/Denver' THEN 'Mountain'
        WHEN 'America/Phoenix' THEN 'Mountain'
        WHEN 'America/Los_Angeles' THEN 'Pacific'
        ELSE 'Other'
    END AS region
FROM stg_airports
