"""Steps that keep no state."""
