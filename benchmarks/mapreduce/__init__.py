"""WordCount and an inverted index, from file to file, beside peers and beside DuckDB and Polars."""
