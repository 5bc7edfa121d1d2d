"""A whole instance in one process, on the real clock or a virtual one."""
