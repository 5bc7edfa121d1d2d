"""The processes of one machine. Nothing here imports Ray."""
