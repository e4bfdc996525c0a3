import os

import pytest

#: Whether to run the slow cases too.
IS_FULL = os.environ.get("JAXCOUNT_TEST_PATHS") == "all"


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """The workers and the programs that they start share one cache, which is not the user's."""
    directory = tmp_path_factory.getbasetemp()
    directory = directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory
    os.environ.setdefault("JAXCOUNT_CACHE_DIR", str(directory / "programs"))
