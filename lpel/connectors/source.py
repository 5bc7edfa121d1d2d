"""What logs and brokers have in common as sources."""

import logging

# For what a job survives, but its user should know: a lost connection, a truncated log.
log = logging.getLogger("lpel")
