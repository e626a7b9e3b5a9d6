---toml
intent = "Departures and delay at each New York airport by day, with a weekly average."
group = "marts"
---
WITH daily AS (
    SELECT
        origin_code,
        flight_date,
        count(*) AS departures,
        count_if(is_cancelled) AS cancelled,
        round(avg(departure_delay_minutes), 1) AS mean_delay_minutes
    FROM fct_flights
    GROUP BY ALL
)
SELECT
    *,
    round(avg(departures) OVER (
        PARTITION BY origin_code ORDER BY flight_date ROWS 6 PRECEDING
    ), 1) AS departures_7_day_mean
FROM daily
