---toml
intent = "Each airline's latest month, against the month before."
group = "marts"
---
SELECT
    airlines.carrier_name,
    monthly.month,
    monthly.flights,
    monthly.on_time_pct,
    monthly.on_time_rank,
    -- An airline's first month is compared with itself.
    round(
        monthly.on_time_pct - lag(monthly.on_time_pct, 1, monthly.on_time_pct) OVER history, 1
    ) AS on_time_change
FROM carrier_monthly AS monthly
JOIN stg_airlines AS airlines USING (carrier_code)
WINDOW history AS (PARTITION BY carrier_code ORDER BY monthly.month)
QUALIFY monthly.month = max(monthly.month) OVER ()
