"""The `lpel` command."""
