from pathlib import Path

import pytest

from examples.data import generate


@pytest.mark.parametrize("name", generate.FILES)
def test_a_file_is_what_its_generator_makes(name):
    assert Path(generate.__file__).with_name(name).read_text().splitlines() == list(generate.FILES[name]())
