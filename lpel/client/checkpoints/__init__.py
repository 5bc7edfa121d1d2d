"""Checkpoints: their format, their folder, and whether a job may resume from one."""
