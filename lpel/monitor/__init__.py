"""Shows reports: as charts, as tables, and as a page that holds both."""
