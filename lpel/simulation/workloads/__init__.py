"""Programs that ship with the package: the demo, and those of the paper."""
