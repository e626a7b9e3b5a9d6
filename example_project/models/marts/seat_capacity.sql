---toml
intent = "Seat miles flown, and each manufacturer's share of them."
group = "marts"
---
SELECT
    planes.manufacturer,
    sum(planes.seats * flights.distance_miles) AS seat_miles,
    round(100 * seat_miles / sum(seat_miles) OVER (), 2) AS share_pct
FROM completed_flights AS flights
JOIN dim_planes AS planes USING (tail_number)
GROUP BY planes.manufacturer
