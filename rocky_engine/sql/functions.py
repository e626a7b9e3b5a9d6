"""Which of DuckDB's built-in functions give the same result for the same input.

This is an allowlist. DuckDB's own `stability` column will not do: it says nothing of built-in
macros, and calls the clock stable because it stands still during a query.
"""

from rocky_engine.sql.vocabulary import Vocabulary


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


_OPERATORS = """
    + - * / // % ** ^ & | ~ << >> @ || && <@ @> <-> <=> ^@ ->> !__postfix = != < <= > >=
    ~~ !~~ ~~* !~~* ~~~ add subtract multiply divide xor
"""
_GENERAL = """
    if nullif greatest least switch typeof cast_to_type hash md5 md5_number md5_number_lower
    md5_number_upper sha1 sha256 enum_code enum_first enum_last enum_range enum_range_boundary
    union_extract union_tag union_value uuid_extract_timestamp uuid_extract_version
"""
_MATH = """
    abs acos acosh asin asinh atan atan2 atanh binom bit_count bit_position bitstring cbrt ceil
    ceiling cos cosh cot degrees equi_width_bins even exp factorial fdiv floor fmod gamma gcd
    get_bit greatest_common_divisor isfinite isinf isnan lcm least_common_multiple lgamma ln log
    log10 log2 mod nextafter pi pow power radians round round_even roundbankers set_bit sign
    signbit sin sinh sqrt tan tanh trunc
"""
_STRING = """
    ascii bar base64 bin bit_length char_length character_length chr concat concat_ws contains
    damerau_levenshtein decode editdist3 encode ends_with format format_bytes from_base64
    from_binary from_hex hamming hex ilike_escape instr jaccard jaro_similarity
    jaro_winkler_similarity lcase left left_grapheme len length length_grapheme levenshtein
    like_escape lower lpad ltrim mismatches nfc_normalize not_ilike_escape not_like_escape
    octet_length ord overlay parse_dirname parse_dirpath parse_filename parse_path position prefix
    printf repeat replace reverse right right_grapheme rpad rtrim split split_part starts_with
    str_split string_split string_to_array strip_accents strlen strpos substr substring
    substring_grapheme suffix to_base to_base64 to_binary to_hex translate trim ucase unbin unhex
    unicode upper url_decode url_encode
"""
_REGEX = """
    regexp_escape regexp_extract regexp_extract_all regexp_full_match regexp_matches
    regexp_replace regexp_split_to_array str_split_regex string_split_regex
"""
_DATE = """
    age century date_add date_diff date_part date_sub date_trunc datediff datepart datesub
    datetrunc day dayname dayofmonth dayofweek dayofyear days_in_month decade epoch epoch_ms
    epoch_ns epoch_us era hour isodow isoyear julian last_day make_date make_time make_timestamp
    make_timestamp_ms make_timestamp_ns make_timestamptz microsecond millennium millisecond minute
    month monthname nanosecond quarter second strftime strptime time_bucket timezone timezone_hour
    timezone_minute to_centuries to_days to_decades to_hours to_microseconds to_millennia
    to_milliseconds to_minutes to_months to_quarters to_seconds to_timestamp to_weeks to_years
    try_strptime week weekday weekofyear year yearweek
"""
_LIST = """
    apply filter flatten generate_series grade_up range reduce aggregate
    array_aggr array_aggregate array_append array_apply array_cat array_concat array_contains
    array_cosine_distance array_cosine_similarity array_cross_product array_distance
    array_distinct array_dot_product array_extract array_filter array_grade_up array_has
    array_has_all array_has_any array_indexof array_inner_product array_intersect array_length
    array_pop_back array_pop_front array_position array_prepend array_push_back array_push_front
    array_reduce array_resize array_reverse array_reverse_sort array_select array_slice array_sort
    array_to_string array_transform array_unique array_value array_where array_zip
    list_aggr list_aggregate list_any_value list_append list_apply list_avg list_bit_and
    list_bit_or list_bit_xor list_bool_and list_bool_or list_cat list_concat list_contains
    list_cosine_distance list_cosine_similarity list_count list_distance list_distinct
    list_dot_product list_element list_extract list_filter list_first list_grade_up list_has
    list_has_all list_has_any list_histogram list_indexof list_inner_product list_intersect
    list_last list_max list_median list_min list_pack list_position list_prepend list_product
    list_reduce list_resize list_reverse list_reverse_sort list_select list_slice list_sort
    list_stddev_pop list_stddev_samp list_string_agg list_sum list_transform list_unique
    list_value list_var_pop list_var_samp list_where list_zip
"""
_STRUCT_AND_MAP = """
    row struct_concat struct_contains struct_extract struct_extract_at struct_has struct_indexof
    struct_insert struct_keys struct_pack struct_position struct_update struct_values
    cardinality element_at map map_concat map_contains map_contains_entry map_contains_value
    map_entries map_extract map_extract_value map_from_entries map_keys map_values
"""
_JSON = """
    array_to_json from_json from_json_strict json json_array json_array_length json_contains
    json_deep_merge json_exists json_extract json_extract_path json_extract_path_text
    json_extract_string json_insert json_keys json_merge_patch json_normalize json_object
    json_pretty json_quote json_remove json_replace json_set json_strip_nulls json_structure
    json_transform json_transform_strict json_type json_valid json_value row_to_json to_json
"""

# Written in a select list, these change the number of rows.
ROW_MULTIPLIERS = _names("unnest unlist generate_subscripts regexp_split_to_table")

# In any dialect.
COUNTS = _names("approx_count_distinct approx_distinct count count_if count_star countif")

AGGREGATES = _names("""
    approx_count_distinct avg bit_and bit_or bit_xor bitstring_agg bool_and bool_or corr count
    count_if count_star countif covar_pop covar_samp entropy favg fsum geomean geometric_mean
    histogram histogram_exact kahan_sum kurtosis kurtosis_pop mad max mean median min product
    quantile quantile_cont quantile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2
    regr_slope regr_sxx regr_sxy regr_syy sem skewness stddev stddev_pop stddev_samp sum sumkahan
    var_pop var_samp variance wavg weighted_avg
""")

# Pure only with an ORDER BY of their own: otherwise row order picks the result or breaks the tie.
ORDERED_AGGREGATES = _names("""
    any_value arbitrary arg_max arg_max_null arg_max_nulls_last arg_min arg_min_null
    arg_min_nulls_last argmax argmin array_agg first group_concat last list listagg max_by min_by
    mode string_agg
""")

# These sample their input, so they are not pure.
SAMPLING_AGGREGATES = _names("approx_quantile approx_top_k reservoir_quantile")
EVERY_AGGREGATE = AGGREGATES | ORDERED_AGGREGATES | SAMPLING_AGGREGATES

ORDERED_WINDOWS = _names("""
    cume_dist dense_rank fill first_value lag last_value lead nth_value ntile percent_rank rank
    rank_dense row_number
""")

# Table functions whose rows follow from their arguments alone.
GENERATORS = _names("range generate_series unnest repeat repeat_row json_each json_tree")

FILE_READERS = _names("""
    read_csv read_csv_auto read_parquet parquet_scan read_json read_json_auto read_ndjson
    read_ndjson_auto
""")

# DuckDB parses these as columns, and calls a function when no table has such a column.
SESSION_WORDS = _names("""
    current_catalog current_date current_role current_schema current_time current_timestamp
    current_user localtime localtimestamp session_user user
""")

VOCABULARY = Vocabulary(
    scalars=_names(
        _OPERATORS, _GENERAL, _MATH, _STRING, _REGEX, _DATE, _LIST, _STRUCT_AND_MAP, _JSON
    ),
    aggregates=AGGREGATES,
    ordered_aggregates=ORDERED_AGGREGATES,
    windows=ORDERED_WINDOWS,
    generators=ROW_MULTIPLIERS,
    table_functions=GENERATORS,
    file_readers=FILE_READERS,
    session_words=SESSION_WORDS,
    storage_columns=_names("rowid"),
)
