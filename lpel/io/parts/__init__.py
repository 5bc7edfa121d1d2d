"""Outputs that are folders of parts: cores write them, and the client commits them."""
