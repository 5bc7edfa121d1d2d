"""Records in the order of their times, many at once. All of it needs NumPy."""
