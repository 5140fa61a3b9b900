"""Other tools' expression languages, as DuckDB's SQL."""
