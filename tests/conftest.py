import os
import tempfile


def pytest_configure(config):
    """Keep the tests, their collection and their subprocesses out of the developer's own cache."""
    folder = tempfile.TemporaryDirectory(prefix="onepass-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["ONEPASS_CACHE_DIR"] = folder.name
    os.environ["TRITON_CACHE_DIR"] = os.path.join(folder.name, "triton")
