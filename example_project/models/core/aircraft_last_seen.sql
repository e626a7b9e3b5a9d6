---toml
intent = "When each aircraft last left New York. It stays listed after its flights are archived."

[strategy]
type = "merge"
unique_key = ["tail_number"]

[classification]
tail_number = "pii"
---
SELECT tail_number, max(flight_date) AS last_flight_date
FROM completed_flights
GROUP BY tail_number
