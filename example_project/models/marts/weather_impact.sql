---toml
intent = "How the weather in the hour of departure bears on delay."
group = "marts"
---
WITH conditions AS (
    SELECT
        airport_code,
        observed_hour_utc,
        CASE
            WHEN visibility_miles < 1 THEN 'fog'
            WHEN precipitation_inches > 0 THEN 'rain or snow'
            WHEN wind_mph >= 20 THEN 'wind'
            ELSE 'clear'
        END AS condition
    FROM stg_weather
)
SELECT
    conditions.condition,
    count(*) AS flights,
    round(avg(flights.departure_delay_minutes), 1) AS mean_delay_minutes
FROM completed_flights AS flights
JOIN conditions
    ON conditions.airport_code = flights.origin_code
    AND conditions.observed_hour_utc = flights.scheduled_hour_utc
GROUP BY ALL
