from tests.core.llm.conftest import model  # noqa: F401
from tests.core.worlds.conftest import warm_runner  # noqa: F401
