"""Reads and writes the one-value files of sysfs and proc."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path

from hwmodel.chip import ChipError

ROOT_VARIABLE = "LPEL_SYSROOT"


def system_root() -> Path:
    """The folder that holds `sys`, `proc` and `run`."""
    root = Path(os.environ.get(ROOT_VARIABLE) or "/").absolute()
    if not root.is_dir():
        raise ChipError(f"{ROOT_VARIABLE} is {root}, which is not a folder")
    return root


def read(path: Path) -> str:
    return path.read_text(errors="replace").strip()


def read_or(path: Path, default: str = "") -> str:
    try:
        return read(path)
    except OSError:
        return default


def read_number(path: Path) -> int:
    try:
        return int(text := read(path))
    except ValueError:
        raise OSError(errno.EINVAL, f"{text!r} is not a number", str(path)) from None


def write(path: Path, value: str | int) -> None:
    """In one system call, as sysfs needs, and never making a file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def explain(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}"


def in_order(paths: Iterable[Path]) -> list[Path]:
    """With policy2 before policy10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(path)))


def parse_cpus(text: str) -> list[int]:
    """The kernel writes both "0-2,5" and "0 1 2 5"."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)]
