"""What this machine has."""

import os
import shutil
from pathlib import Path

import pytest

from kgrrg_sdk import DeviceError
from kgrrg_sdk.runtime.gpu.driver import find_gpu


def has_gpu():
    try:
        find_gpu()
    except DeviceError:
        return False
    return True


def lacks_vnni():
    """Known only on Linux."""
    listing = Path("/proc/cpuinfo")
    return listing.exists() and "vnni" not in listing.read_text()


def require(is_there, what):
    """Without it the test is skipped, except in CI, which installs everything."""
    if not is_there:
        (pytest.fail if os.environ.get("KGRRG_ALL_PROGRAMS") else pytest.skip)(f"needs {what}")


def program(name):
    """Its path."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    require(found, f"the program {name}")
    return found


#: A module that ends its process at the first use of the network.
OFFLINE = """import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("the network was used")
sys.addaudithook(refuse)
"""
