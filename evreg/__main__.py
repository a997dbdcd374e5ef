"""The `evreg` command."""

import gc
import os

from evreg.collector import rare_collections

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


@rare_collections()
def launch() -> None:
    # pydantic would search every installed package for plug-ins, and import them. Users' systems keep theirs:
    # the variable that EVREG_OWN_VARIABLE names is not passed on to them.
    if _NO_PLUGINS not in os.environ:
        os.environ |= {_NO_PLUGINS: "__all__", "EVREG_OWN_VARIABLE": _NO_PLUGINS}
    from evreg.cli.main import main

    try:
        main()
    finally:
        gc.freeze()  # or everything would be scanned once more on the way out


if __name__ == "__main__":
    launch()
