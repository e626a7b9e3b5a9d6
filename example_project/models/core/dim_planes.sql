---toml
intent = "One row for each aircraft."

[tags]
owner = "data-platform"

[columns]
tail_number.description = "The registration, by which anyone can look up the aircraft's owner."
age_years.description = "Its age in 2013. NULL where the register has no year."

[classification]
tail_number = "pii"
---
SELECT
    tail_number,
    manufacturer,
    model,
    seats,
    2013 - built_year AS age_years
FROM stg_planes
