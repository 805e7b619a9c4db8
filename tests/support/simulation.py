"""A fleet in memory, whose balancers answer as the internal_rolling_step module does. For the model test."""

from dataclasses import dataclass, field

IN, STOPPED, OUT = "in", "stopped", "out"


@dataclass
class App:
    healthy: bool = True
    # Its connections outlast any wait.
    busy: bool = False
    # It passes its checks, and fails half of its requests.
    buggy: bool = False


@dataclass
class Entry:
    was: str
    served: bool
    run: str
    owner: dict
    phase: str = "draining"
    held: bool = True
    drained: bool = False
    # A ramp may have lowered its weight.
    ramped: bool = False


class RefusedError(Exception):
    def __init__(self, cause, **more):
        self.reply = {"failed": True, "cause": cause, "msg": f"refused: {cause}", **more}


@dataclass
class Balancer:
    """`servers` maps (pool, host) to a setting. A host is down by design in the pools of `replicas`."""

    apps: dict
    servers: dict
    replicas: set = field(default_factory=set)
    optional: bool = False
    running: bool = True
    in_doubt: bool = False
    record: dict = field(default_factory=dict)
    # Servers that may still have connections.
    connected: set = field(default_factory=set)
    # The percentage of their weight, for servers that a ramp has set.
    shares: dict = field(default_factory=dict)
    # By pool and host, or None for the pool's other servers: requests and failures since the last reload.
    counters: dict = field(default_factory=dict)
    reloads: int = 0

    def __post_init__(self):
        self.connected = set(self.servers)

    def keys(self, *hosts):
        return [key for key in self.servers if key[1] in hosts]

    def serves(self, key):
        return self.servers[key] == IN and self.apps[key[1]].healthy and key not in self.replicas

    def is_drained(self, host):
        return not self.running or all(
            self.servers[key] == OUT and key not in self.connected for key in self.keys(host)
        )

    def reload(self):
        """Without a state file."""
        self.servers = dict.fromkeys(self.servers, IN)
        self.connected, self.shares, self.counters = set(self.servers), {}, {}
        self.reloads += 1

    def rename(self, old, new):
        def renamed(keys):
            return [(new if pool == old else pool, host) for pool, host in keys]

        self.servers, self.replicas = dict.fromkeys(renamed(self.servers)), set(renamed(self.replicas))
        self.reload()

    def answer(self, call):
        if not self.running:
            return {"failed": True, "cause": "unavailable", "msg": "nothing listens"}
        hosts, step = [server["host"] for server in call["servers"]], call["step"]
        keys, before = self.keys(*hosts), self._snapshot()
        reply = {"exposed": {}, "vanished": {}}
        try:
            theirs = [key for key in keys if self._is_anothers(key, call)]
            if theirs and step not in ("survey", "undo"):
                raise RefusedError("held", holds=self._holds(theirs))
            getattr(self, f"_{step}")(call, keys, reply)
        except RefusedError as refusal:
            reply |= refusal.reply
        reply["changed"] = before != self._snapshot()
        if reply["changed"] or not reply.get("failed"):
            reply["recorded"] = [key[1] for key in keys if key in self.record]
            reply["serving"] = [key[1] for key in keys if self.serves(key)]
        return reply

    def _snapshot(self):
        return dict(self.servers), {key: dict(vars(entry)) for key, entry in self.record.items()}

    def _is_anothers(self, key, call):
        entry = self.record.get(key)
        return entry and entry.held and entry.owner["id"] not in (call["owner"]["id"], *call["take_over"])

    def _holds(self, keys):
        entries = [(key, self.record[key]) for key in keys if key in self.record]
        return [
            {"host": key[1], "out": self.servers[key] != entry.was or entry.ramped, "since": "then"}
            | {"owner": entry.owner, "phase": entry.phase, "held": entry.held}
            for key, entry in entries
        ]

    def _claim(self, key, call, phase, reply):
        entry, setting = self.record.get(key), self.servers[key]
        is_ours = entry and entry.owner == call["owner"]
        if is_ours and entry.drained and key[1] in call["taken_out"] and setting != OUT:
            reply["exposed"][key[1]] = "it is in service"
        if not entry or (setting == IN and not (is_ours and entry.held) and not entry.ramped):
            entry = Entry(setting, self.serves(key) or bool(entry and entry.served), call["run"], call["owner"])
        self.record[key] = entry
        entry.owner, entry.phase, entry.held, entry.drained = call["owner"], phase, True, False
        entry.ramped |= call.get("share", 100) < 100

    def _guard(self, call, keys):
        for pool in {key[0] for key in keys if self.serves(key)}:
            left = [key for key in self.servers if key[0] == pool and key not in keys and self.serves(key)]
            if len(left) < int(call["min_available"]):
                raise RefusedError("floor")

    def _survey(self, _call, _keys, reply):
        reply["holds"] = self._holds(self.servers)

    def _stop(self, call, keys, reply):
        self._guard(call, keys)
        for key in keys:
            self._claim(key, call, "draining", reply)
            self.servers[key] = OUT if self.servers[key] == OUT else STOPPED

    def _empty(self, call, keys):
        if any(self.apps[key[1]].busy and key in self.connected for key in keys) and not call["shutdown_sessions"]:
            raise RefusedError("not_drained")
        self.servers |= dict.fromkeys(keys, OUT)
        self.connected -= set() if self.in_doubt else set(keys)

    def _drain(self, call, keys, reply):
        self._stop(call, keys, reply)
        self._empty(call, keys)
        reply["doubts"] = ["old workers cannot be seen"] * self.in_doubt
        for key in keys:
            self.record[key].phase, self.record[key].drained = "out", True

    def _release(self, call, keys, reply):
        for key in keys:
            self._claim(key, call, "failed", reply)
            self.record[key].held = False
        self._guard(call, keys)
        self.servers |= {key: STOPPED for key in keys if self.servers[key] == IN}
        self._empty(call, keys)

    def _eject(self, call, keys, reply):
        self._stop(call, keys, reply)
        self.servers |= dict.fromkeys(keys, OUT)

    def _watch(self, call, keys, reply):
        keys = [key for key in keys if key in self.record]
        for key in keys:
            self._claim(key, call, "watched", reply)
            self._weigh(key, call)
        counted = [*keys, *dict.fromkeys((pool, None) for pool, _host in keys)]
        reply["counts"] = list(map(self._count, counted))
        requests = call["watch_ms"] // 20
        for key in counted:
            if key[1] is None or self.serves(key):
                before, fails = self.counters.get(key, (0, 0)), key[1] and self.apps[key[1]].buggy
                self.counters[key] = (before[0] + requests, before[1] + requests // (2 if fails else 100))
        reply["counts"] += map(self._count, counted)

    def _count(self, key):
        (requests, failures), entry = self.counters.get(key, (0, 0)), self.record.get(key)
        return (
            {"pool": key[0], "host": key[1], "server": key[1], "epoch": str(self.reloads)}
            | {"attempts": requests, "answers": requests, "bad_answers": failures, "faults": 0, "open": 0, "downs": 0}
            | {"interim": 0, "latency_ms": 0}
            | {"due": bool(entry and entry.served), "serving": int(bool(entry and self.serves(key)))}
        )

    def _weigh(self, key, call):
        if self.record[key].ramped:
            self.shares[key] = call.get("share", 100)

    def _set_back(self, key, call):
        self._weigh(key, call)
        self.servers[key] = self.record[key].was
        self.connected |= set() if self.servers[key] == OUT else {key}

    def _undo(self, call, keys, _reply):
        for key in keys:
            entry = self.record.get(key)
            if entry and entry.run == call["run"] and not self._is_anothers(key, call):
                self._set_back(key, call)
                del self.record[key]
            elif entry and entry.owner == call["owner"]:
                entry.phase, entry.held = "failed", False

    def _start(self, call, keys, reply):
        hosts = {key[1] for key in keys}
        for key in [key for key in self.record if key[1] in hosts and key not in keys]:
            if self.record[key].owner == call["owner"] and (entry := self.record.pop(key)).served and entry.was == IN:
                reply["vanished"][key[1]] = f"{key[0]} is gone"
        for key in keys:
            is_new = key not in self.record
            if is_new and (key[1] not in call["taken_out"] or self.servers[key] != IN):
                continue
            self._claim(key, call, "returning", reply)
            self._set_back(key, call)
            if is_new:
                reply["exposed"][key[1]] = f"it has appeared in {key[0]}"
                self.record[key].served |= key[1] in reply["vanished"] and key not in self.replicas

    def _restore(self, call, keys, reply):
        self._start(call, keys, reply)
        entries = {key: self.record[key] for key in keys if key in self.record}
        due = [key for key, entry in entries.items() if entry.served and entry.was == IN]
        sick = {key[1]: "its check fails" for key in due if not self.serves(key)}
        for host in set(call["served"]).difference(key[1] for key in due):
            open_keys = [key for key, entry in entries.items() if key[1] == host and entry.was == IN]
            sick |= {host: "it serves nowhere"} if open_keys and not any(map(self.serves, open_keys)) else {}
        for key in () if "share" in call else entries:
            if key[1] not in sick:
                del self.record[key]
        if sick:
            raise RefusedError("not_healthy", sick=sick)
