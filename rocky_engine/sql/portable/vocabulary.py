"""The pure functions that every server has. Its dialect adds its own."""

from rocky_engine.sql.vocabulary import Vocabulary

STANDARD = Vocabulary(storage_prefixes=("$", "_metadata", "metadata$")).extended(
    scalars="""
        abs acos asin atan atan2 cast ceil ceiling coalesce concat cos cosh exp extract floor
        greatest grouping least length ln log log10 lower lpad ltrim mod nullif position power
        repeat replace reverse round rpad rtrim sign sin sinh sqrt substr substring tan tanh trim
        upper
    """,
    aggregates="""
        avg corr count covar_pop covar_samp max min stddev stddev_pop stddev_samp sum var_pop
        var_samp variance
    """,
    ordered_aggregates="any_value array_agg",
    windows="""
        cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
        row_number
    """,
    generators="unnest",
    session_words="""
        current_catalog current_date current_datetime current_path current_role current_schema
        current_time current_timestamp current_user localtime localtimestamp session_user user
    """,
)

# A bracket may follow these without making a call.
_SYNTAX = """
    all and any array as between by case cube distinct else except exists filter for from group
    having ilike in intersect interval is join lateral like not on or over pivot qualify rollup row
    select sets some struct table then union unpivot using values when where with zone
    bignumeric binary bytes char datetime decimal map number numeric string time timestamp
    timestamp_ltz timestamp_ntz timestamp_tz varbinary varchar
"""
SYNTAX = frozenset(_SYNTAX.split())
