"""An instance on Ray actors. Nothing outside this package imports Ray."""
