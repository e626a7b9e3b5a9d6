---toml
intent = "Hourly weather at New York's three airports."
---
SELECT
    origin AS airport_code,
    time_hour AS observed_hour_utc,
    wind_speed AS wind_mph,
    precip AS precipitation_inches,
    visib AS visibility_miles
FROM raw.weather
