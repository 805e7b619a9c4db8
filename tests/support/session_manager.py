"""Stands in for session-manager-plugin and the agent: types its input into dash on a real terminal."""

import os
import pty

print("Starting session with SessionId: session", flush=True)
os.chdir(os.environ["HOME"])
pty.spawn(["dash"])
