import pytest

import lpel
import snet


@pytest.fixture
def write(tmp_path):
    """Saves a program and returns its path."""

    def write(text, name="main"):
        path = tmp_path / f"{name}.snet"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Loads the net that connects `expression`, after some declarations."""

    def load(expression, declarations="", **boxes):
        return snet.load(write(f"{declarations}\nnet main connect {expression};"), boxes=boxes)

    return load


@pytest.fixture
def run(load):
    def run(expression, records, declarations="", **boxes):
        return list(lpel.stream(load(expression, declarations, **boxes), records, inline=True))

    return run
