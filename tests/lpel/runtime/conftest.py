import pytest

import lpel


@pytest.fixture(params=["session", "ray_session", None], ids=["processes", "ray", "inline"])
def anywhere(request):
    """The runtime's own tests run on Ray too."""
    if request.param:
        yield request.getfixturevalue(request.param)
    else:
        with lpel.launch(inline=True) as inline:
            yield inline
