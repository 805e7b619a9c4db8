# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What lasts from one rollout or role to the next, within one ansible-playbook."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.messages import ServerOptions
from ..core.state import Run
from ..views import report
from .link import Link

# A host that probes itself needs a link too, so a large fleet would have thousands.
MAX_IDLE_LINKS = 50


@dataclass
class Session:
    # By scope and machine, the least recently used first.
    links: dict[tuple[str, str], Link] = field(default_factory=dict)
    # The guards, and the watch.
    background: set[asyncio.Future[None]] = field(default_factory=set)
    # The batches of the rollouts that have ended, and where to go on if one has paused.
    batches_rolled: int = 0
    paused_before: list[str] = field(default_factory=list)
    # By balancer and host, the servers that those rollouts have deployed to.
    rolled: dict[str, dict[str, list[ServerOptions]]] = field(default_factory=dict)
    report_file: Path | None = None
    # The report's entries, by host.
    reported: dict[str, report.Entry] = field(default_factory=dict)
    # Belongs to roles.py.
    roles: Any = None

    def close_idle_links(self) -> None:
        for key in [key for key, link in self.links.items() if not link.calls][:-MAX_IDLE_LINKS]:
            self.links.pop(key).close()

    def note(self, run: Run) -> dict[str, report.Entry]:
        entries = report.entries(run, time.time())
        self.reported.update(entries)
        return entries

    def write_report(self, failure: str | None, resume_from: list[str], check_mode: bool) -> dict[str, Any]:
        """Returns the report. If the file cannot be written, the returned report is a failed one."""
        document = report.document(self.reported, failure, resume_from, check_mode)
        try:
            if self.report_file:
                report.write(self.report_file, document)
        except OSError as error:
            message = f"{failure or ''} rolling_report cannot be written: {error}".strip()
            return report.document(self.reported, message, resume_from, check_mode)
        return document
