import pytest


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """Starts each run with no compiled code, and leaves the user's cache alone."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REKNIT_CACHE_DIR", str(folder / "kernels"))
        yield
