"""Decides what runs where. A pure state machine: no clock, no socket, no Ray."""

from lpel.scheduler.scheduler import Scheduler

__all__ = ["Scheduler"]
