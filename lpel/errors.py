"""What can go wrong around a program. What can go wrong inside one is in `snet.model.errors`."""

from governor import GovernorError
from hwmodel import ChipError
from snet import BoxError
from snet import Error as ProgramFault


class Error(Exception):
    """The base of every error that this package raises."""


class OptionError(Error, ValueError):
    """An option has a value that makes no sense."""


class InputError(Error):
    """An input is missing or malformed."""


class MalformedRecord(InputError, BoxError):
    """One line or row of an input cannot be read. Like a record on which a box fails, it can be set aside."""


class OutputError(Error):
    """An output cannot be written."""


class PicklingError(Error):
    """A program or a record cannot travel between processes."""


class InstanceError(Error):
    """The instance could not start, is closed, or lost a process."""


class PayloadsLost(InstanceError):
    """The nodes that had some of a job's records or state are gone. The job then runs again."""


class Overloaded(Error):
    """A service has no room for another call. Nothing was run, so the call may be made again later."""


class CheckpointError(Error):
    """A job cannot be checkpointed, or cannot resume from its checkpoint."""


class Cancelled(Error):
    """The job was cancelled before its input ended."""


# Errors whose message says all that a user needs, without a traceback of ours.
EXPLAINED = (Error, ProgramFault, ChipError, GovernorError)


def explained(error: BaseException) -> str:
    return str(error) if isinstance(error, EXPLAINED) else f"{type(error).__name__}: {error}"
