"""Nets, patterns, keys and errors."""
