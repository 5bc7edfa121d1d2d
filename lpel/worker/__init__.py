"""Runs one firing on a core."""
