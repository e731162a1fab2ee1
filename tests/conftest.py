import importlib.util
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ["TOPHUB_LOCATION"] = "NONE"  # classic TVM would try a download
os.environ["TVM_BIND_THREADS"] = "0"  # or every worker and server would be pinned to the same core
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits a Ctrl-C that is ignored

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _is_classic():
    import tvm

    return not hasattr(tvm.runtime, "Tensor")


def pytest_ignore_collect(collection_path):
    """Each lane needs an environment of its own; scripts/test.sh makes them all."""
    if collection_path.name == "classic_lane" and not _is_classic():
        return True
    if collection_path.name == "torch_lane" and importlib.util.find_spec("torch") is None:
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Nothing is read from or left in the user's own cache."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
