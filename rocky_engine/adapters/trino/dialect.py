"""Trino's SQL."""

from datetime import datetime

from rocky_engine.sql.portable.dialect import PortableDialect
from rocky_engine.sql.portable.vocabulary import STANDARD
from rocky_engine.sql.types import ZONED

_SCALARS = """
    array_distinct array_except array_intersect array_join array_max array_min array_position
    array_remove array_sort array_union arrays_overlap all_match any_match none_match at_timezone
    bit_count bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
    cardinality cbrt chr codepoint concat_ws contains crc32 date date_add date_diff date_format
    date_parse date_trunc day day_of_month day_of_week day_of_year degrees dow doy e element_at
    flatten format format_datetime format_number from_base from_base64 from_hex from_iso8601_date
    from_iso8601_timestamp from_unixtime from_utf8 hamming_distance hour if infinity is_finite
    is_infinite is_nan json_array json_array_contains json_array_length json_exists json_extract
    json_extract_scalar json_format json_object json_parse json_query json_size json_value
    last_day_of_month levenshtein_distance log2 map map_concat map_entries map_filter
    map_from_entries map_keys map_values md5 millisecond minute month nan normalize
    parse_datetime pi pow quarter radians reduce regexp_count regexp_extract regexp_extract_all
    regexp_like regexp_position regexp_replace regexp_split second sequence sha1 sha256 sha512
    slice soundex split split_part split_to_map starts_with strpos timezone_hour timezone_minute
    to_base to_base64 to_hex to_iso8601 to_unixtime to_utf8 transform transform_keys
    transform_values translate trim_array truncate try try_cast typeof url_decode url_encode
    url_extract_host url_extract_parameter url_extract_path url_extract_query week week_of_year
    width_bucket with_timezone xxhash64 year year_of_week yow zip zip_with
"""
_AGGREGATES = """
    approx_distinct bitwise_and_agg bitwise_or_agg bool_and bool_or count_if every geometric_mean
    histogram kurtosis regr_intercept regr_slope skewness
"""


class Trino(PortableDialect):
    name = "trino"
    timestamp_type = "TIMESTAMP(6)"
    vocabulary = STANDARD.extended(
        scalars=_SCALARS,
        aggregates=_AGGREGATES,
        ordered_aggregates="arbitrary listagg map_agg max_by min_by multimap_agg",
        generators="sequence",
    )

    def type_for(self, canonical: str) -> str | None:
        # Without a precision, a cast would round to milliseconds.
        is_zoned = canonical == "TIMESTAMP WITH TIME ZONE"
        return "TIMESTAMP(6) WITH TIME ZONE" if is_zoned else super().type_for(canonical)

    def interval_bound(self, text: str) -> str:
        # Trino does not compare a string with a timestamp.
        return f"CAST({text} AS {self.timestamp_type})"

    def moment(self, at: datetime, type_name: str = "") -> str:
        is_zoned = type_name and ZONED.fullmatch(self.canonical(type_name))
        return f"TIMESTAMP '{at} UTC'" if is_zoned else super().moment(at)

    def zone_session(self, zone: str) -> tuple[str, str] | None:
        statements = f"SET TIME ZONE {self.literal(zone)}", "SET TIME ZONE LOCAL"
        return None if zone == "UTC" else statements

    def local_time(self, value: str, zone: str) -> str:
        # A cast alone would keep the wall clock of the value's own zone.
        zoned = f"CAST({value} AS {self.timestamp_type} WITH TIME ZONE)"
        return super().in_utc(f"{zoned} AT TIME ZONE {self.literal(zone)}")

    def in_utc(self, value: str) -> str:
        return self.local_time(value, "UTC")

    def earlier(self, value: str, amount: int, unit: str, type_name: str) -> str:
        if type_name == "date" and unit in ("second", "minute", "hour"):
            value = super().in_utc(value)
            return f"CAST(date_add('{unit}', -{amount}, {value}) AS date)"
        return f"date_add('{unit}', -{amount}, {value})"

    def or_null(self, value: str) -> str:
        return f"try({value})"

    def days_since_year_one(self, time: str) -> str:
        return f"date_diff('day', DATE '0001-01-01', CAST({time} AS date))"

    def microseconds_since_1970(self, time: str) -> str:
        return f"(CAST(floor(to_unixtime(date_trunc('second', {time}))) AS bigint) * 1000000)"

    def text_hash(self, text: str) -> str:
        return f"CAST(from_big_endian_64(xxhash64(to_utf8({text}))) AS decimal(38, 0))"

    def md5(self, text: str) -> str:
        return f"lower(to_hex(md5(to_utf8({text}))))"


DIALECT = Trino()
