"""Which objects a key, a prefix or a pattern stands for."""

from __future__ import annotations

import glob
from fnmatch import fnmatchcase
from itertools import takewhile

from lpel.errors import InputError
from lpel.io.input_files import StoredFile
from lpel.io.names import MANIFEST, MANIFESTS, STAGING, UNFINISHED, in_natural_order, is_data, is_partial
from lpel.io.objects.path import ObjectPath, Stamp
from lpel.io.parts.folder import numbers_of


def objects_of(path: ObjectPath) -> tuple[list[StoredFile], ObjectPath]:
    """As `files_of`, and the prefix under which they were looked for."""
    try:
        found, root = _found(path)
        if not found:
            path.bucket.require()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not found:
        cause = "no object matches" if glob.has_magic(path.key) else "there is no such object or prefix"
        raise InputError(f"cannot read {path}: {cause}")
    by_name = {file.name: file for file in found}
    return [by_name[name] for name in in_natural_order(by_name)], root


def _found(path: ObjectPath) -> tuple[list[StoredFile], ObjectPath]:
    parts = path.key.split("/")
    if path.key and (stamp := path.stamp()):
        return [StoredFile(path, stamp)], ObjectPath(path.bucket, "/".join(parts[:-1]))
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts))
    root, pattern = ObjectPath(path.bucket, "/".join(fixed)), parts[len(fixed) :]
    listed = _committed(root, is_recursive=len(pattern) != 1 or pattern == ["**"])
    return [
        StoredFile(root / key, stamp)
        for key, stamp in listed.items()
        if _matches(key.split("/"), pattern or ["**"])
        and not is_partial(key)
        and (is_data(key) or (pattern and not _is_ours(key)))
    ], root


def _committed(root: ObjectPath, *, is_recursive: bool) -> dict[str, Stamp]:
    """Its listing, without the parts of a commit that is under way or was cut short."""
    if UNFINISHED not in (listed := root.listing(is_recursive=is_recursive)):
        return listed
    try:
        manifest = (root / MANIFEST).read_bytes().decode(errors="replace")
    except FileNotFoundError:
        manifest = ""
    last = max(numbers_of(manifest.splitlines()).values(), default=-1)
    # Again, since that commit may have been made in between.
    numbers = numbers_of(listed := root.listing(is_recursive=is_recursive))
    return {key: stamp for key, stamp in listed.items() if numbers.get(key, -1) <= last}


def _is_ours(key: str) -> bool:
    """On a disk, what has not been committed lies outside its folder. Here it lies inside."""
    return not {STAGING, UNFINISHED, MANIFESTS}.isdisjoint(key.split("/"))


def _matches(names: list[str], pattern: list[str]) -> bool:
    """As `glob` does on a disk, where only a dot matches a leading dot."""
    if not (names and pattern):
        return not (names or pattern)
    is_hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] != "**":
        return not is_hidden and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
    return _matches(names, pattern[1:]) or (
        not is_hidden and (len(names) == len(pattern) == 1 or _matches(names[1:], pattern))
    )
