"""What a chip is: its topology, operating points and power."""

from hwmodel.chip import Chip, ChipError, Setting
from hwmodel.profile import chip_names, load_chip

__all__ = ["Chip", "ChipError", "Setting", "chip_names", "load_chip"]
