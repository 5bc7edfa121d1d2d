"""Takes passwords off our command line, which every user of the machine can read."""

from __future__ import annotations

import os
import re
import sys

# Holds the real arguments across a restart. Only its owner can read a process's environment.
VARIABLE = "LPEL_ARGUMENTS"

_IN_CREDENTIALS = re.compile(r"(://[^:/@]*:).+@", re.DOTALL)
_IN_OPTIONS = re.compile(r"([?&][\w.]*(?:password|secret)=)[^&]+")


def own_arguments() -> list[str]:
    """If a URL among them has a password, this process first starts again with stars in its place."""
    if VARIABLE in os.environ:
        import json

        return list(json.loads(os.environ[VARIABLE]))
    shown = list(map(_starred, sys.orig_argv))
    if shown != sys.orig_argv and os.name == "posix":
        import json

        os.execve(sys.executable, shown, os.environ | {VARIABLE: json.dumps(sys.argv[1:])})
    return sys.argv[1:]


def _starred(word: str) -> str:
    is_url = re.match(r"(--?[\w-]+=?)?(\w+=)?[\w+.-]+://", word)
    return _IN_OPTIONS.sub(r"\1***", _IN_CREDENTIALS.sub(r"\1***@", word)) if is_url else word
