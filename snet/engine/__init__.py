"""Compiles steps into Python functions, and runs records through them."""
