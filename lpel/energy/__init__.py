"""Observing the chip, deciding its speed and metering its energy."""
