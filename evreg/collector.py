"""Keeping Python's garbage collector out of bulk work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """Modules, cases and results are many small objects that live long. By default they are scanned over and over."""
    before = gc.get_threshold()
    gc.set_threshold(500_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def pause_collections() -> None:
    """Until the `rare_collections` around the caller ends."""
    gc.set_threshold(0)
