"""The `snowflake.write` destination."""
