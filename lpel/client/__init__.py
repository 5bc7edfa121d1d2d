"""A job as its owner sees it."""
