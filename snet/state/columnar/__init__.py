"""Folds and windows on columns, with the very same results as record by record. It imports NumPy."""
