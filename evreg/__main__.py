"""The `evreg` command."""

import gc


def launch() -> None:
    # Modules, cases and results are many small objects that live to the end. By default, the
    # collector would scan them over and over, and once more on the way out.
    gc.set_threshold(500_000, 50, 100)
    from evreg.cli.main import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    launch()
