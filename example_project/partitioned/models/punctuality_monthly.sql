---toml
intent = "Each airline's punctuality by month, added up from the days."

[strategy]
type = "time_interval"
time_column = "month"
granularity = "month"
first_partition = "2013-01"
batch_size = 12
---
SELECT
    date_trunc('month', flight_date)::DATE AS month,
    carrier_code,
    sum(flights)::BIGINT AS flights,
    round(100 * sum(on_time) / nullif(sum(arrived), 0), 1) AS on_time_pct
FROM punctuality_daily
WHERE flight_date >= @start_date AND flight_date < @end_date
GROUP BY ALL
