"""The optional dependencies, which are imported when a feature first needs them."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """Goes around the imports of `feature`, so that a missing package names the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{feature} needs {error.name}. Install it with: pip install "reknit[{extra}]"', name=error.name
        ) from error
