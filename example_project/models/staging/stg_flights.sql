---toml
intent = "Every departure from New York in 2013, with readable names."
---
SELECT
    make_timestamp(year, month, day, hour, minute, 0) AS scheduled_departure,
    time_hour AS scheduled_hour_utc,
    carrier AS carrier_code,
    flight AS flight_number,
    tailnum AS tail_number,
    origin AS origin_code,
    dest AS destination_code,
    dep_delay AS departure_delay_minutes,
    arr_delay AS arrival_delay_minutes,
    air_time AS air_minutes,
    distance AS distance_miles,
    dep_time IS NULL AS is_cancelled
FROM raw.flights
