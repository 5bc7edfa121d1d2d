"""A growing log, watched with watchdog."""
