"""What a job would cost on a chip: the real scheduler, policies and power model, in virtual time."""
