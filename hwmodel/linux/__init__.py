"""The real machine, as Linux shows it: its CPUs, their frequencies, and its energy sensors."""
