---toml
intent = "Flights that took off and arrived where they were meant to."

[strategy]
type = "ephemeral"
---
SELECT
    flight_date,
    scheduled_hour_utc,
    tail_number,
    origin_code,
    destination_code,
    departure_delay_minutes,
    arrival_delay_minutes,
    is_on_time,
    air_minutes,
    distance_miles
FROM fct_flights
WHERE arrival_delay_minutes IS NOT NULL
