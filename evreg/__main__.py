"""The `evreg` command."""

import atexit
import gc
import os
import sys

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


def _leave(ending: list[int]) -> None:
    """Freeing every module and case one by one would take a twentieth of a short command's time."""
    if ending:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(ending[0])


def launch() -> None:
    # Modules, cases and results are many small objects that live to the end. By default, the
    # collector would scan them over and over.
    gc.set_threshold(500_000, 50, 100)
    # pydantic would search every installed package for plug-ins, and import them. Users' systems keep theirs.
    if _NO_PLUGINS not in os.environ:
        os.environ |= {_NO_PLUGINS: "__all__", "EVREG_OWN_VARIABLE": _NO_PLUGINS}
    ending: list[int] = []
    atexit.register(_leave, ending)  # first, so that it runs after all other clean-up
    from evreg.cli.main import main

    try:
        main()
    except SystemExit as stop:
        if isinstance(stop.code, int):
            ending.append(stop.code)
        raise


if __name__ == "__main__":
    launch()
