from tests.core.mcp.conftest import beside_kiln_ai  # noqa: F401
from tests.core.worlds.conftest import warm_runner  # noqa: F401
