"""Stands in for the pip bootstrap script that ansible-test downloads from outside the package index."""

import ensurepip
import sys
from pathlib import Path

# Debian keeps the wheel elsewhere.
FOLDERS = (Path(ensurepip.__file__).parent / "_bundled", Path("/usr/share/python-wheels"))
sys.path.insert(0, str(next(wheel for folder in FOLDERS for wheel in folder.glob("pip-*.whl"))))

from pip._internal.cli.main import main  # noqa: E402

arguments = [argument for argument in sys.argv[1:] if argument not in ("--no-setuptools", "--no-wheel")]
sys.exit(main(["install", "--force-reinstall", *arguments]))
