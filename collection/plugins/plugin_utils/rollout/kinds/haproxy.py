# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""HAProxy."""

from __future__ import annotations

from typing import Any

from ..core.balancer import PROBE_KEYS
from ..core.words import reason
from .pools import Pools

SOCKET_KEYS = ("socket", "master_socket", "state_file")


class Haproxy(Pools):
    KEYS = (*SOCKET_KEYS, "agent", "record_dir")
    SERVER_KEYS = ("address", "backend", *PROBE_KEYS, "health")
    # First, because HAProxy's health checks say more about a host than the other kinds' probes do.
    RANK = 0
    COUNTS_PROBES = False

    @staticmethod
    def complete(entry: dict[str, Any], host: str, address: str) -> None:
        if "address" in entry and "server" in entry:
            raise ValueError("has both server and address; a server is found by one of them")
        entry.setdefault("server", entry.get("address", host))

    async def start(self, hosts: list[str]) -> None:
        # A failure stops the run even if the restore then succeeds: only this call could have seen an exposure.
        if self is not self._first_on_its_machine():
            reply = await self.ask("start", hosts, self.share())
            if reply.get("failed"):
                self.batch.stop(f"Cannot put the hosts back on {self.machine}: {reason(reply)}.", hosts)

    def _first_on_its_machine(self) -> Haproxy:
        return next(each for each in self.batch.balancers if isinstance(each, Haproxy) and each.machine == self.machine)

    async def restore(self, hosts: list[str]) -> None:
        """Two entries for one HAProxy may overlap. What the first has put back is no exposure to the second."""
        more = self.share()
        if self is not self._first_on_its_machine():
            more |= {"taken_out": [], "entries": []}
        self.judge_return(hosts, await self.ask("restore", hosts, more))
