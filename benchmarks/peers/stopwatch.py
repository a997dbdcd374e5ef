"""Run a command, and write what it used to a file descriptor.

A process inherits the peak memory of the one that started it, so this small one does the starting.
"""

import os
import sys
import time

descriptor, *argv = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ), 0)
figures = time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
os.write(int(descriptor), " ".join(map(str, figures)).encode())
sys.exit(os.waitstatus_to_exitcode(status))
