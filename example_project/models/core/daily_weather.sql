---toml
intent = "Each airport's weather by day. A day that the source sends again replaces the old one."

[strategy]
type = "delete_insert"
partition_by = ["observed_date"]
---
SELECT
    airport_code,
    (observed_hour_utc AT TIME ZONE 'America/New_York')::DATE AS observed_date,
    sum(precipitation_inches::DECIMAL(5, 2)) AS precipitation_inches,
    min(visibility_miles) AS worst_visibility_miles
FROM stg_weather
GROUP BY ALL
