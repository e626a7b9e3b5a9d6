---toml
intent = "The register of aircraft, with one spelling for each manufacturer."
---
SELECT
    tailnum AS tail_number,
    year AS built_year,
    split_part(manufacturer, ' ', 1) AS manufacturer,
    model,
    seats
FROM raw.planes
