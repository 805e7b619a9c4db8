"""The demo's web server: server.py NAME HOST PORT VERSION_FILE."""

import signal
import sys
import time
from pathlib import Path

from support.web import Web

START_SECONDS = 1

name, host, port, version_file = sys.argv[1:]
web = Web(f"{name} {Path(version_file).read_text()}")
web.address = (host, int(port))
time.sleep(START_SECONDS)
web.start()
signal.pause()
