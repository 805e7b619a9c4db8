# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A balancer that the user's own tasks drive. It cannot be queried, so its state is inferred from those tasks."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Collection, Hashable
from pathlib import PurePath
from typing import Any

from ..core.balancer import PROBE_KEYS, Balancer
from ..core.messages import Reply, Request, ServerOptions
from ..core.state import Phase
from ..core.words import reason
from ..core.world import UserFile

HAS_PORT = re.compile(r"(\[.*\]|[^:]*):[0-9]+")


class Tasks(Balancer):
    FILE_KEYS = ("take_out", "put_back")
    KEYS = (*FILE_KEYS, "pool")
    SERVER_KEYS = PROBE_KEYS
    RANK = 3

    @staticmethod
    def complete(entry: dict[str, Any], host: str, address: str) -> None:
        entry.setdefault("server", address)
        if "probe_port" not in entry and not HAS_PORT.fullmatch(str(entry["server"])) and entry.get("probe", True):
            raise ValueError(
                "has the type tasks, and so needs a probe_port, or a port in its server: nothing else would keep a "
                "dead host from going back. To do without, set probe: false"
            )

    def _option(self, key: str) -> Any:
        return self.options.get(key)

    @property
    def name(self) -> str:
        """An entry without a `balancer` has the host itself as its machine, so name it by its file of tasks."""
        is_nameless = self.hosts == [self.machine]
        return f"the balancer of {PurePath(self._option('take_out')).name}" if is_nameless else self.machine

    @property
    def watchable(self) -> list[str]:
        return [server["host"] for server in self.servers if server.get("probe", True)]

    @property
    def needs(self) -> Collection[Hashable]:
        return self.hosts

    async def ask(self, step: str, hosts: list[str], more: Request | None = None) -> Reply:
        """All that the module can do here is to probe."""
        probed = [name for name in hosts if name in self.watchable]
        return (
            await self.send(step, probed, (more or {}) | {"balancer": {"type": "tasks"}, "entries": []})
            if probed
            else {}
        )

    async def note(self, hosts: list[str]) -> None:
        """It has no record."""

    async def count(self, servers: list[ServerOptions], pools: list[str], probes: int) -> Reply:
        return await self.send("watch", [], {"balancer": {"type": "tasks"}, "servers": servers, "probes": probes})

    async def survey(self, list_servers: bool = False) -> Reply:
        self.serving = set(self.hosts)
        return {}

    async def status(self) -> Reply:
        return {}

    def _is_lost(self, reply: Reply) -> bool:
        """Whether a call has failed because the host, which probes itself, is unreachable."""
        return self.hosts == [self.machine] and reply.get("cause") == "unavailable"

    async def check(self, hosts: list[str]) -> None:
        """Stops the run early if the probes cannot be made. An unreachable host will fail in the user's tasks."""
        if (
            self.in_phase(Phase.LEAVING)
            and (reply := await self.ask("check", hosts)).get("failed")
            and not self._is_lost(reply)
        ):
            self.batch.stop(f"Cannot probe the hosts from {self.machine}: {reason(reply)}.", self.batch.hosts)

    async def stop(self, hosts: list[str]) -> None:
        """Its tasks stop and drain in one."""

    async def drain(self, hosts: list[str]) -> None:
        await self._run(
            "take_out", [name for name in hosts if not self.batch.hosts[name].had_rollback or self._may_serve(name)]
        )

    async def release(self, hosts: list[str]) -> None:
        self.released.update(hosts)
        due = (name for name in hosts if self.batch.hosts[name].broken or name in self.in_phase(Phase.CORDONED))
        await self._run("take_out", [name for name in due if self._may_serve(name)])

    async def restore(self, hosts: list[str]) -> None:
        # Another run may have taken the hosts out, so assume that they are out.
        self.entries.update(dict.fromkeys(hosts, ""))
        for name, why in (await self._probe(hosts, self.batch.settings.put_back_timeout)).items():
            self.batch.fail([name], f"it does not pass its probe: {why}")
        await self._run("put_back", [name for name in self.in_phase(Phase.RETURNING) if name not in self.failed])

    async def undo(self, hosts: list[str]) -> None:
        hosts = [name for name in hosts if self.keeps_out(name)]
        # Nothing has been restarted, so there is nothing to wait for.
        for name, why in (await self._probe(hosts, 0)).items():
            # It may be one that an earlier run left out as broken.
            self.failed.add(name)
            self.run.stop(f"{name} is not put back, since it does not pass its probe: {why}.")
        await self._run("put_back", [name for name in hosts if name not in self.failed])

    def _may_serve(self, name: str) -> bool:
        return name in self.serving or name in self.unknown

    async def _probe(self, hosts: list[str], timeout: int) -> dict[str, str]:
        """Gives why each host is not healthy."""
        reply = {} if self.run.check_mode else await self.ask("restore", hosts, {"timeout": timeout})
        sick = dict.fromkeys(hosts, "it is unreachable") if self._is_lost(reply) else reply.get("sick", {})
        if reply.get("failed") and not sick:
            self.failed.update(hosts)
            self.batch.stop(f"Cannot probe the hosts from {self.machine}: {reason(reply)}.", hosts)
        return sick

    async def _run(self, step: str, hosts: list[str]) -> None:
        """Not in check mode, where the tasks might wait for a change that they have not made."""
        await asyncio.gather(*(self._run_for(step, name) for name in hosts if not self.run.check_mode))

    async def _run_for(self, step: str, name: str) -> None:
        batch, phase = self.batch, self.batch.hosts[name].phase
        server = next(server["server"] for server in self.servers if server["host"] == name)
        entry = {"step": step, "balancer": self.machine, "server": server, "pool": self._option("pool")}
        is_out = phase is not Phase.LEAVING or (step == "take_out" and self is batch.balancers_of(name)[-1])
        self.touched = True
        self.unknown.add(name)
        if (failure := await self.run.world.run_file(name, UserFile(self._option(step), entry, is_out))) is None:
            self.unknown.discard(name)
            if step == "take_out":
                self.entries[name] = ""
                self.serving.discard(name)
            else:
                self.entries.pop(name, None)
                self.serving.add(name)
            return
        why = f"its {step} tasks for {self.name} failed: {failure}"
        # Such tasks often end by waiting for the host's health, so their failure counts as the host's.
        if phase in (Phase.RETURNING, Phase.WITHDRAWING):
            batch.fail([name], why)
        else:
            doing = f"take {name} out" if step == "take_out" else f"undo the taking out of {name}"
            batch.stop(f"Cannot {doing}: {why}.", [name])
