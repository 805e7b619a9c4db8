"""A fleet in memory, whose balancers answer as the rolling_step module does. For the model test."""

from dataclasses import dataclass, field

IN, STOPPED, OUT = "in", "stopped", "out"


@dataclass
class App:
    healthy: bool = True
    # Its connections outlast any wait.
    busy: bool = False


@dataclass
class Entry:
    was: str
    served: bool
    run: str
    owner: dict
    phase: str = "draining"
    held: bool = True
    drained: bool = False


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
        self.connected = set(self.servers)

    def rename(self, old, new):
        def renamed(keys):
            return [(new if pool == old else pool, host) for pool, host in keys]

        self.servers, self.replicas = dict.fromkeys(renamed(self.servers)), set(renamed(self.replicas))
        self.reload()

    def answer(self, call):
        if not self.running:
            return {"failed": True, "cause": "unavailable", "msg": "nothing listens"}
        hosts, step = [server["host"] for server in call["servers"]], call["step"]
        keys, before = self.keys(*hosts), repr((self.servers, self.record))
        reply = {"exposed": {}, "vanished": {}}
        try:
            theirs = [key for key in keys if self._is_anothers(key, call)]
            if theirs and step not in ("survey", "undo"):
                raise RefusedError("held", holds=self._holds(theirs))
            getattr(self, f"_{step}")(call, keys, reply)
        except RefusedError as refusal:
            reply |= refusal.reply
        reply["changed"] = before != repr((self.servers, self.record))
        if reply["changed"] or not reply.get("failed"):
            reply["recorded"] = [key[1] for key in keys if key in self.record]
            reply["serving"] = [key[1] for key in keys if self.serves(key)]
        return reply

    def _is_anothers(self, key, call):
        entry = self.record.get(key)
        return entry and entry.held and entry.owner["id"] not in (call["owner"]["id"], *call["take_over"])

    def _holds(self, keys):
        entries = [(key, self.record[key]) for key in keys if key in self.record]
        return [
            {"host": key[1], "out": self.servers[key] != entry.was, "since": "then"}
            | {"owner": entry.owner, "phase": entry.phase, "held": entry.held}
            for key, entry in entries
        ]

    def _claim(self, key, call, phase, reply):
        entry, setting = self.record.get(key), self.servers[key]
        is_ours = entry and entry.owner == call["owner"]
        if is_ours and entry.drained and key[1] in call["taken_out"] and setting != OUT:
            reply["exposed"][key[1]] = "it is in service"
        if not entry or (setting == IN and not (is_ours and entry.held)):
            entry = Entry(setting, self.serves(key) or bool(entry and entry.served), call["run"], call["owner"])
        self.record[key] = entry
        entry.owner, entry.phase, entry.held, entry.drained = call["owner"], phase, True, False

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

    def _set_back(self, key):
        self.servers[key] = self.record[key].was
        self.connected |= set() if self.servers[key] == OUT else {key}

    def _undo(self, call, keys, _reply):
        for key in keys:
            entry = self.record.get(key)
            if entry and entry.run == call["run"] and not self._is_anothers(key, call):
                self._set_back(key)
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
            self._set_back(key)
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
        self.record = {key: entry for key, entry in self.record.items() if key not in entries or key[1] in sick}
        if sick:
            raise RefusedError("not_healthy", sick=sick)
