"""A small process that ends evreg's children and deletes its temporary folders once evreg is gone, even by `kill -9`.

It reads `+ID` for each process group that starts and `-ID` for each that ends, and the same for a folder's path.
Its input closes when evreg dies.
"""

import os
import signal
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 1


def main() -> None:
    *notes, _ = sys.stdin.buffer.read().split(b"\0")  # a note that was cut short could name a folder's parent
    is_open = {note[1:]: note[:1] == b"+" for note in notes}
    left = [name for name in is_open if is_open[name]]
    groups = [int(name) for name in left if name.isdigit()]
    for sent, pause in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, 0)):
        for group in groups:
            with suppress(OSError):
                os.killpg(group, sent)
        time.sleep(pause if groups else 0)
    for folder in filter(os.path.isabs, left):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
