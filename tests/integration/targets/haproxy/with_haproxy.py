"""Runs a playbook beside a real HAProxy whose web1 has a session and whose web3 is dead."""

from __future__ import annotations

import json
import subprocess
import sys

from support.farm import Farm

with Farm() as farm:
    request = farm.request()
    farm.lb.cli("disable server www/web3")
    farm.web3.stop()
    subprocess.run([*sys.argv[1:], "-e", json.dumps({"stats_socket": farm.lb.socket})], check=True)
    assert request.answer() is None
    assert [farm.lb.status(f"www/web{n}") for n in (1, 2, 3)] == ["UP", "UP", "DOWN"]
