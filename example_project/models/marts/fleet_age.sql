---toml
intent = "Whether older aircraft run later."
group = "marts"
---
SELECT
    planes.age_years // 5 * 5 AS age_from_years,
    count(DISTINCT tail_number) AS aircraft,
    count(*) AS flights,
    round(avg(flights.arrival_delay_minutes), 1) AS mean_delay_minutes
FROM completed_flights AS flights
JOIN dim_planes AS planes USING (tail_number)
WHERE planes.age_years IS NOT NULL
GROUP BY ALL
