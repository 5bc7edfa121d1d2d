"""Steps that take many records at once. NumPy and Arrow are imported only when a program has one."""
