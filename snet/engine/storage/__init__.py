"""Where a lane keeps its state: in memory while that fits a budget, and beyond it in pages on disk."""
