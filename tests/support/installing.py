"""New virtual environments, filled by uv, which is many times quicker than pip."""

import os
import subprocess
import sys

from tests.support import ROOT


def succeeds(*argv, cwd=ROOT):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["UV_SYSTEM_CERTS"] = "1"  # as pip does, for an index behind a company's own certificate
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def install(folder, *arguments):
    """Makes the environment if need be, and returns its folder of programs."""
    if not (folder / "bin").exists():
        succeeds(sys.executable, "-m", "venv", "--without-pip", folder)
    succeeds(sys.executable, "-m", "uv", "pip", "install", "--python", folder / "bin/python", *arguments)
    return folder / "bin"
