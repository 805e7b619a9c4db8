# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What HAProxy and IPVS share: pools, a floor, a record, and the guard."""

from __future__ import annotations

import shlex

from ..core.balancer import Balancer
from ..core.messages import Reply, Request
from ..core.state import Phase
from ..core.words import listing, reason

# Sessions are cut only by a short last call, because a module can outlive a killed controller and must not cut them
# long after. This is long enough to give sticky clients their last five seconds.
CUTTING_SECONDS = 10
GUARD_SECONDS = 3600
WEIGHING_TRIES = 3
FLOOR_ADVICE = " In a rollout, see patching_batch_size and take_out_min_available."


class Pools(Balancer):
    HAS_POOLS = True

    @property
    def watchable(self) -> list[str]:
        return self.hosts

    async def survey(self, list_servers: bool = False) -> Reply:
        reply, hosts = await super().survey(list_servers), self.batch.hosts
        for share in sorted({hosts[name].watch.shares[0] for name in self.hosts} - {100}):
            ramped = [name for name in self.hosts if hosts[name].watch.shares[0] == share]
            self.judge_survey(await self.ask("survey", ramped, {"share": share}))
        return reply

    async def drain(self, hosts: list[str]) -> None:
        timeout, may_cut = self.batch.settings.take_out_timeout, self.batch.settings.take_out_shutdown_sessions
        reply: Reply = {"cause": "not_drained"}
        if not may_cut or timeout > CUTTING_SECONDS:
            reply = await self.ask("drain", hosts, self.share() | {"timeout": timeout - CUTTING_SECONDS * may_cut})
        if may_cut and reply.get("cause") == "not_drained":
            last: Request = {"timeout": min(timeout, CUTTING_SECONDS), "shutdown_sessions": True}
            reply = await self.ask("drain", hosts, self.share() | last)
        self.judge_leaving(hosts, reply)
        if not reply.get("failed"):
            self.guard(hosts)

    def judge_leaving(self, hosts: list[str], reply: Reply, advice: str = "") -> None:
        if reply.get("cause") == "floor" and not self.run.failed:
            others = shlex.quote(",".join(left := self.run.left_by_others()))
            advice = f" First roll the hosts that are out, with --limit {others}." if left else FLOOR_ADVICE
        super().judge_leaving(hosts, reply, advice)

    async def weigh(self, hosts: list[str]) -> None:
        # A try may fail during a reload. If all fail, the watch or the restore that follows reports it.
        for _try in range(WEIGHING_TRIES):
            if not (await self.ask("weigh", hosts, {"share": self.batch.share})).get("failed"):
                return

    async def eject(self, hosts: list[str]) -> None:
        await self.ask("eject", hosts)

    async def end_watch(self, hosts: list[str]) -> None:
        self.judge_return(hosts, await self.ask("restore", hosts))

    async def release(self, hosts: list[str]) -> None:
        await super().release(hosts)
        self.guard(hosts)

    def guard(self, hosts: list[str]) -> None:
        if not self.run.check_mode and not self.absent and not self.run.is_interrupted:
            self.run.world.in_background(self._guard(hosts))

    async def _guard(self, hosts: list[str]) -> None:
        """Keeps the hosts out in the background, until the next step changes their entries in the record."""
        is_out = (Phase.LEAVING, Phase.OUT, Phase.FAILED, Phase.WITHDRAWING, Phase.ROLLING_BACK, Phase.CORDONED)
        while hosts := [name for name in hosts if self.batch.hosts[name].phase in is_out]:
            reply = await self.send("guard", hosts, {"timeout": GUARD_SECONDS, "entries": []})
            self.judge_exposure(reply)
            if reply.get("cause") == "floor":
                self.serving.update(hosts)
                self.run.stop(f"Something put {listing(hosts)} back on {self.machine}: {reason(reply)}.")
                return
            if reply.get("failed"):
                await self.run.world.sleep(1)
            elif not reply.get("guarding"):
                return
