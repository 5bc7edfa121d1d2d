"""Keyed state: stateful steps, folds, windows and joins."""
