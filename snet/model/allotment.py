"""How many copies of a box there may be, and what each may use."""

from __future__ import annotations

from msgspec import Struct

from snet.model.errors import ProgramError, brief


class Allotment(Struct, frozen=True, array_like=True):
    """0 stands for what the user has not said."""

    instances: int = 0
    threads: int = 0
    gpus: float = 0

    @classmethod
    def of(cls, title: str, instances: object, threads: object, gpus: object) -> Allotment | None:
        for name, value in (("instances", instances), ("threads", threads)):
            if value is not None and (type(value) is not int or value < 1):
                raise ProgramError(f"{title}: {name}= is a whole number, 1 or more, not {brief(value)}")
        is_share = type(gpus) is float and (0 <= gpus < 1 or gpus.is_integer()) and gpus >= 0
        if not (gpus is None or is_share or (type(gpus) is int and gpus >= 0)):
            raise ProgramError(
                f"{title}: gpus= is a whole number, or a share of one GPU such as 0.5, not {brief(gpus)}"
            )
        given = [instances or 0, threads or 0, gpus or 0]
        return cls(*given) if any(given) else None  # type: ignore[arg-type]

    def most_copies(self, cores: int) -> int:
        """Unless the user has set the number, their threads are to fit the cores."""
        return self.instances or max(cores // max(self.threads, 1), 1)

    @property
    def copies_per_gpu(self) -> int:
        return max(int(1 / self.gpus + 1e-9), 1)
