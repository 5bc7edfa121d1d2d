"""Jobs with deadlines: what their input will cost, and when they will finish."""
