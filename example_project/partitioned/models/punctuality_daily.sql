---toml
intent = "Each airline's flights by day, and how many arrived on time."

[strategy]
type = "time_interval"
time_column = "flight_date"
granularity = "day"
first_partition = "2013-01-01"
batch_size = 31

[[sources]]
catalog = "flights"
schema = "core"
table = "fct_flights"
---
SELECT
    flight_date,
    carrier_code,
    count(*) AS flights,
    count(is_on_time) AS arrived,
    count(*) FILTER (is_on_time) AS on_time
FROM core.fct_flights
WHERE flight_date >= @start_date AND flight_date < @end_date
GROUP BY ALL
