"""An emulated machine with a real IPVS kernel, driven over SSH.

A boot takes seconds and Python is slow inside, so share one boot and keep to small programs there.
The guest sees the host's files as they were when it first read them.
"""

import contextlib
import json
import os
import shlex
import subprocess
import threading

from support.paths import ROOT, binary
from support.system import eventually, scratch

IPVS_VM = ROOT / "tests/ipvs-vm"
END = "--end-of-command--"
ENVIRONMENT = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C"
SESSIONS = "/run/sessions"


@contextlib.contextmanager
def boot(preload=True, lifetime=1500):
    """Give a Director, whose kernel has ip_vs loaded if `preload`. It ends with this process at the latest."""
    hold = f'echo "$IPVS_VM_SSH_CONFIG"; exec tail --pid={os.getpid()} -f /dev/null'
    options = ["--ssh", "--timeout", str(lifetime), *([] if preload else ["--no-preload"])]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(scratch()) / "ipvs-vm.log"
        errors = stack.enter_context(log.open("w"))
        command = [IPVS_VM, *options, "sh", "-c", hold]
        machine = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True))
        stack.callback(machine.terminate)
        config = machine.stdout.readline().strip()
        assert config, log.read_text()
        yield stack.enter_context(contextlib.closing(Director(config)))


def module_command(module, arguments, wrapper=""):
    """A shell command that runs a module's binary. `wrapper` is a command to run it under."""
    return f"{wrapper} {shlex.quote(str(binary(module)))} - <<'END'\n{json.dumps(arguments)}\nEND\n"


class Director:
    """The guest. Everything runs as root."""

    def __init__(self, ssh_config):
        self._ssh = ["ssh", "-F", ssh_config, "director"]
        self._background, self._turn = [], threading.Lock()
        self._shell = self._session("exec sh")
        self._shell.stdin.write(f"exec 2>&1; {ENVIRONMENT}\n")
        self.run("true")
        #: For an Ansible inventory. The host has no Python, as far as Ansible knows.
        self.variables = {
            "ansible_host": "director",
            "ansible_connection": "ssh",
            "ansible_ssh_args": f"-F {shlex.quote(ssh_config)}",
            "ansible_remote_tmp": "/run/root/tmp",
            "ansible_python_interpreter": "/nonexistent/python",
        }

    def run(self, script):
        """Run a script under `sh -e`, and return all its output. A daemon must redirect its own."""
        with self._turn:
            self._shell.stdin.write(f"(set -e; eval {shlex.quote(script)}) </dev/null; printf '\\n%s\\n' {END}$?\n")
            self._shell.stdin.flush()
            lines = []
            while not (line := self._shell.stdout.readline()).startswith(END):
                assert line, f"the guest is gone: {''.join(lines)}"
                lines.append(line)
        output = "".join(lines)[:-1]
        assert line == f"{END}0\n", f"{script[:2000]}\n{output}"
        return output

    def start(self, script):
        """Run a script in a session of its own, and return the Popen, with text pipes for input and output."""
        return self._session(f"echo $$ >>{SESSIONS}; {script}")

    def _session(self, script):
        command = [*self._ssh, f"{ENVIRONMENT}; {script}"]
        self._background.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return self._background[-1]

    def reset(self):
        """End what `start` began, forget rollouts, and make IPVS as it is after a boot.

        Clearing the table is not enough: connections outlive a server, and come back when it is added again.
        Only unloading the module ends them. It also takes the sysctls and the timeouts with it.
        """
        self.run(f"""
            : >>{SESSIONS}
            while read -r session; do kill -KILL -$session 2>/dev/null || true; done <{SESSIONS}
            rm -rf {SESSIONS} /var/lib/sluice.lb/*
            ipvsadm -C
            rmmod $(grep -o '^ip_vs_[a-z_]*' /proc/modules) ip_vs
            modprobe ip_vs
        """)

    def forks(self, name, tasks):
        """The results of a module, run for all the tasks at once."""
        program = shlex.quote(str(binary(name)))
        lines = [f"echo '{json.dumps(task)}' | {program} - >/run/fork-{n} &" for n, task in enumerate(tasks)]
        output = self.run("\n".join([*lines, "wait; cat /run/fork-*; rm /run/fork-*"]))
        return list(map(json.loads, output.splitlines()))

    def module(self, module, arguments, wrapper=""):
        """Run a module's binary, as Ansible would, and return its result."""
        return json.loads(self.run("set +e; " + module_command(module, arguments, wrapper) + "true"))

    def rules(self):
        """The table, as ipvsadm sees it."""
        return self.run("ipvsadm -Sn").splitlines()

    def restore(self, *rules):
        """Replace the table."""
        self.run("ipvsadm -C; ipvsadm -R <<'END'\n" + "".join(f"{rule}\n" for rule in rules) + "END")

    @contextlib.contextmanager
    def sysctls(self, **values):
        """Change settings under net.ipv4.vs, for a while."""
        usual = {name: self.run(f"cat /proc/sys/net/ipv4/vs/{name}").strip() for name in values}

        def write(settings):
            self.run("".join(f"echo {value} >/proc/sys/net/ipv4/vs/{name}\n" for name, value in settings.items()))

        write(values)
        try:
            yield
        finally:
            write(usual)

    def close(self):
        for process in self._background:
            process.kill()
            process.wait()
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            process.stdout.close()


class Network:
    """A client and real servers for `nat`, each in a network namespace of the guest that bears its name.

    A server answers HTTP on port 80 with its name, after a pause for `/cgi-bin/sleep?SECONDS`.
    On port 7 it says its name and then echoes.
    """

    VIP, CLIENT = "192.0.2.1", "192.0.2.2"
    VIP6, DIRECT, DIRECT6 = "2001:db8::1", "203.0.113.1", "2001:db8:2::1"

    def __init__(self, director, servers=("web1", "web2")):
        self._director = director
        self.addresses = {name: f"198.51.100.{number}" for number, name in enumerate(servers, 11)}
        self.addresses6 = {name: f"2001:db8:1::{number}" for number, name in enumerate(servers, 11)}
        director.run(f"""
            modprobe -a veth bridge
            echo 1 >/proc/sys/net/ipv4/ip_forward
            ip link add servers type bridge
            ip address add 198.51.100.1/24 dev servers
            ip link set servers up
            {self._attach("client", self.CLIENT, self.VIP)}
            ip address add {self.VIP}/24 dev client
        """)
        for name, address in self.addresses.items():
            director.run(f"""
                {self._attach(name, address, "198.51.100.1")}
                ip link set {name} master servers
                mkdir -p /run/{name}/cgi-bin && cd /run/{name}
                echo {name} >index.html
                printf '#!/bin/sh\\nsleep $QUERY_STRING; echo; echo {name}\\n' >cgi-bin/sleep
                printf '#!/bin/sh\\necho {name}; exec cat\\n' >echo
                chmod +x cgi-bin/sleep echo
                ip netns exec {name} busybox nc -ll -p 7 -e ./echo >/dev/null 2>&1 &
            """)
            self.start_web(name)

    @staticmethod
    def _attach(name, address, gateway):
        return f"""
            ip netns add {name}
            ip link add {name} up type veth peer name eth0 netns {name}
            printf '%s\\n' 'link set lo up' 'link set eth0 up' 'address add {address}/24 dev eth0' \\
                'route add default via {gateway}' | ip -n {name} -batch -
        """

    def widen(self):
        """Add IPv6, and the addresses DIRECT and DIRECT6, for `dr`: servers answer those past the director."""
        script = f"""
            echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
            ip link add direct up master servers type veth peer name eth1 netns client
            printf '%s\\n' 'link set eth1 up' 'address add 198.51.100.2/24 dev eth1' \\
                'address add 2001:db8:1::2/64 dev eth1 nodad' | ip -n client -batch -
            ip address add {self.VIP6}/64 dev client nodad
            ip address add 2001:db8:1::1/64 dev servers nodad
            ip -n client address add 2001:db8::2/64 dev eth0 nodad
            ip -n client route add default via {self.VIP6}
            ip address add {self.DIRECT} dev lo
            ip address add {self.DIRECT6} dev lo
        """
        for name, address in self.addresses6.items():
            script += f"""
                printf '%s\\n' 'address add {address}/64 dev eth0 nodad' 'route add default via 2001:db8:1::1' \\
                    'address add {self.DIRECT} dev lo' 'address add {self.DIRECT6} dev lo' | ip -n {name} -batch -
                ip -n {name} rule add from {self.DIRECT} table 1
                ip -n {name} route add default via 198.51.100.2 table 1
                ip -n {name} -6 rule add from {self.DIRECT6} table 1
                ip -n {name} route add default via 2001:db8:1::2 table 1
                ip netns exec {name} sh -c 'echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce'
            """
        self._director.run(script)

    def reset(self):
        """Start the web servers that were left stopped."""
        alive = "read -r pid </run/$name/pid; test -e /proc/$pid/exe"
        for name in self._director.run(
            f"for name in {' '.join(self.addresses)}; do {alive} || echo $name; done"
        ).split():
            self.start_web(name)

    def _serving(self, name):
        return self._director.run(f"busybox wget -qO- http://{self.addresses[name]}/ || true") == f"{name}\n"

    def start_web(self, name):
        self._director.run(f"""
            ip netns exec {name} busybox httpd -f -h /run/{name} >/dev/null 2>&1 &
            echo $! >/run/{name}/pid
        """)
        eventually(lambda: self._serving(name), f"{name} to serve", timeout=60)

    def stop_web(self, name):
        self._director.run(f"kill $(cat /run/{name}/pid)")
        eventually(lambda: not self._serving(name), f"{name} to stop")

    def ask(self, port, times=1):
        """Make HTTP requests to the virtual address. Each gives the name of a server, or "failed"."""
        request = f"busybox wget -qO- http://{self.VIP}:{port}/ 2>/dev/null || echo failed\n"
        return self._director.run(f"ip netns exec client sh -c {shlex.quote(request * times)}").split()

    def ask_from(self, client_port, address, port=80):
        """Make an HTTP request from that port. The server closes first, which leaves the port free again."""
        ports = "/proc/sys/net/ipv4/ip_local_port_range"
        script = f"""
            read -r usual <{ports}; echo {client_port} {client_port} >{ports}
            exec 3<>/dev/tcp/{address}/{port}; echo $usual >{ports}
            printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; while read -r line <&3; do last=$line; done; echo $last
        """
        return self._director.run(f"ip netns exec client bash -c {shlex.quote(script)}").strip()

    def hold(self, port, address=VIP):
        """Open a connection through a service that leads to port 7."""
        return Held(self._director.start(f"exec ip netns exec client busybox nc {address} {port}"))


class Held:
    """An open connection from the client."""

    def __init__(self, process):
        self._process = process
        self.server = process.stdout.readline().strip()

    def echoes(self):
        self._process.stdin.write("ping\n")
        self._process.stdin.flush()
        return self._process.stdout.readline() == "ping\n"

    def close(self):
        self._process.stdin.close()
