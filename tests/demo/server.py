"""The demo's web server: server.py NAME HOST PORT VERSION_FILE."""

import itertools
import signal
import sys
import time
from pathlib import Path

from support.web import Web

START_SECONDS = 1
BAD_VERSION = "v3"

name, host, port, version_file = sys.argv[1:]
version = Path(version_file).read_text()
web = Web(f"{name} {version}")
web.address = (host, int(port))
if version == BAD_VERSION:
    # Three requests in five fail, and /health stays green.
    web.fault = itertools.cycle(["error", None, "error", None, "error"]).__next__
time.sleep(START_SECONDS)
web.start()
signal.pause()
