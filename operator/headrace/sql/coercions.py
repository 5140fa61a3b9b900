"""SQL functions that take a value of any type, for expressions from languages that have no static types.

Each asks `typeof`, which is settled when the query is bound, so only one branch is ever evaluated.
"""

_LONG_FRACTION = "|".join(rf"\d{{{whole}}}\.\d{{{16 - whole}}}" for whole in range(1, 16))
# JSON with a fraction that `->>` may round, since it reads each as a double.
LONG_JSON = rf"(?s)^\s*([\[{{].*|-?\d*)({_LONG_FRACTION})"
_IS_MOMENT = "regexp_matches(typeof(x), '^(DATE|TIMESTAMP)')"
# A constant of the type that `to_number` gives.
_ZERO = """json_transform('0', to_json(CASE WHEN typeof(x) LIKE '%INT%' THEN 'BIGINT'
    WHEN typeof(x) LIKE 'DECIMAL%' THEN typeof(x) ELSE 'DOUBLE' END))"""

COERCIONS = rf"""
CREATE MACRO is_number(x) AS coalesce(CASE WHEN typeof(x) = 'JSON'
    THEN json_type(to_json(x)) IN ('BIGINT', 'UBIGINT', 'DOUBLE')
    ELSE regexp_full_match(typeof(x), '\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)') END, false);
CREATE MACRO to_text(x) AS
    CASE WHEN typeof(x) = 'JSON' AND NOT regexp_matches(CAST(x AS VARCHAR), '{LONG_JSON}')
    THEN to_json(x) ->> '$' ELSE CAST(x AS VARCHAR) END;
CREATE MACRO to_number(x) AS
    CASE WHEN typeof(x) IN ('VARCHAR', 'JSON') AND to_text(x) = '' THEN 0 ELSE cast_to_type(x, {_ZERO}) END;
CREATE MACRO to_time(x) AS
    CASE WHEN is_number(x) THEN CAST(epoch_ms(CAST(x AS BIGINT)) AS TIMESTAMPTZ)
    ELSE CAST(to_text(x) AS TIMESTAMPTZ) END,
    (x, format) AS CASE WHEN is_number(x) OR {_IS_MOMENT} THEN to_time(x)
    ELSE CAST(strptime(to_text(x), format) AS TIMESTAMPTZ) END;
CREATE MACRO leading_number(x) AS CASE WHEN {_IS_MOMENT} THEN CAST(epoch_ms(to_time(x)) AS VARCHAR)
    ELSE regexp_extract(replace(to_text(x), ',', ''), '^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?') END;
CREATE MACRO leading_integer(x) AS CAST(trunc(CAST(leading_number(x) AS DECIMAL(38, 18))) AS BIGINT);
"""
