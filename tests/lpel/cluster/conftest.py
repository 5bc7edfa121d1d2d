from tests.lpel.api.conftest import client, registry, serve  # noqa: F401
from tests.lpel.energy.conftest import endless, in_memory, kernel  # noqa: F401
