from tests.core.worlds.conftest import warm_runner  # noqa: F401
