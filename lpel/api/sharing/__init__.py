"""Instances that stay up under a name, for all of one user's programs on a machine."""
