"""Unpack the peer and the optional dependency from the `ansible` package, which pins both."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

BUNDLE = "ansible==12.3.0"
WANTED = ("ansible_collections/community/general/", "ansible_collections/amazon/aws/")

with tempfile.TemporaryDirectory() as folder:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, BUNDLE], check=True)
    with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
        wheel.extractall(sys.argv[1], [name for name in wheel.namelist() if name.startswith(WANTED)])
