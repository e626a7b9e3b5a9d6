---toml
intent = "Routes with enough flights to judge, and how late they arrive."
group = "marts"

[columns]
flights.description = "Completed flights. A route needs 20 to be listed."
on_time_pct.description = "The share that arrived less than 15 minutes late, from 0 to 100."

[[tests]]
type = "not_null"
column = "on_time_pct"

[[tests]]
type = "accepted_values"
column = "region"
values = ["Eastern", "Central", "Mountain", "Pacific", "Other"]
---
SELECT
    flights.origin_code,
    flights.destination_code,
    airports.airport_name AS destination_name,
    airports.region,
    count(*) AS flights,
    median(flights.arrival_delay_minutes) AS median_delay_minutes,
    round(100 * avg(flights.is_on_time::INTEGER), 1) AS on_time_pct
FROM completed_flights AS flights
LEFT JOIN dim_airports AS airports ON airports.airport_code = flights.destination_code
GROUP BY ALL
HAVING count(*) >= @var(min_route_flights, 20)
