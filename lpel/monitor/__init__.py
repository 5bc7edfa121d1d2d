"""Shows what an instance does: reports as charts and pages, and live figures as metrics."""
