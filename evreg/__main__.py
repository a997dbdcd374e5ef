"""The `evreg` command."""

import gc
import os

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


def launch() -> None:
    # Modules, cases and results are many small objects that live to the end. By default, the
    # collector would scan them over and over, and once more on the way out.
    gc.set_threshold(500_000, 50, 100)
    # pydantic would search every installed package for plug-ins, and import them. Users' systems keep theirs:
    # the variable that EVREG_OWN_VARIABLE names is not passed on to them.
    if _NO_PLUGINS not in os.environ:
        os.environ |= {_NO_PLUGINS: "__all__", "EVREG_OWN_VARIABLE": _NO_PLUGINS}
    from evreg.cli.main import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    launch()
