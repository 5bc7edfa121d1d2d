"""The S-Net language: from a `.snet` file to a net. Only `parser` imports lark."""
