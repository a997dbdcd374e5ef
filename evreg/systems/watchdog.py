"""A small process that ends evreg's children once evreg is gone, even after `kill -9`.

It reads `+ID` for each process group that starts and `-ID` for each that ends. Its input closes when evreg dies.
"""

import os
import signal
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 1


def main() -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        groups = groups | {number} if number > 0 else groups - {-number}
    for sent, pause in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, 0)):
        for group in groups:
            with suppress(OSError):
                os.killpg(group, sent)
        time.sleep(pause if groups else 0)


if __name__ == "__main__":
    main()
