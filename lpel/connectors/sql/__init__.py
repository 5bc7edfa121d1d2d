"""SQLite and PostgreSQL: a table as a sink, and a query as a source."""
