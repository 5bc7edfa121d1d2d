"""Measuring and saving energy on the real machine."""
