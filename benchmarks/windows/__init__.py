"""Four windowed queries on inputs of many shapes, beside DuckDB."""
