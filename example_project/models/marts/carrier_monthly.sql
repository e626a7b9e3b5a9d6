---toml
intent = "Each airline's punctuality by month, and its rank in that month."
group = "marts"
---
WITH monthly AS (
    SELECT
        date_trunc('month', flight_date)::DATE AS month,
        carrier_code,
        count(*) AS flights,
        count_if(is_cancelled) AS cancelled,
        round(100 * avg(is_on_time::INTEGER), 1) AS on_time_pct
    FROM fct_flights
    GROUP BY ALL
)
SELECT
    month,
    carrier_code,
    flights,
    cancelled,
    on_time_pct,
    rank() OVER (PARTITION BY month ORDER BY on_time_pct DESC) AS on_time_rank
FROM monthly
