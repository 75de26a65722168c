"""A fleet for tests: Redis and daemons in network namespaces, joined by a bridge in Redis's."""
import contextlib
import ctypes
import hashlib
import hmac
import os
import shutil
import socket
import subprocess
import tempfile
import textwrap
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack

from harness import PATIENCE, Daemon, need_program, need_root, processes, wait_until

CLONE_NEWNET = 0x40000000
SUBNET = "10.77.0"
HUB = f"{SUBNET}.254"
FLEET_PORT, METRICS_PORT, REDIS_PORT = 7443, 9470, 6379


class Namespace:
    """A network namespace that has only loopback, and ends with its holder's standard input."""

    def __init__(self):
        need_root("to make network namespaces")
        self.holder = subprocess.Popen([need_program("unshare"), "--net", "cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.holder.stdin.write(b".")
        assert self.holder.stdout.read(1) == b".", "unshare --net failed"
        self.path = f"/proc/{self.holder.pid}/ns/net"
        self.wrapper = [need_program("nsenter"), f"--net={self.path}"]
        self.ip("link set lo up")

    def close(self):
        self.holder.kill()
        self.holder.communicate()

    def run(self, program, *arguments, text="", check=True):
        return subprocess.run([*self.wrapper, need_program(program), *arguments], input=text,
                              text=True, errors="replace", capture_output=True, check=check,
                              timeout=PATIENCE)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", text="\n".join(commands))

    def inside(self, function, *arguments, **options):
        """Calls `function` on a thread that has joined the namespace."""
        def joined():
            with open(self.path) as handle:
                assert ctypes.CDLL(None).setns(handle.fileno(), CLONE_NEWNET) == 0
            return function(*arguments, **options)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(joined).result()

    @contextlib.contextmanager
    def cut(self):
        """Silently drops every packet to or from other namespaces."""
        self.run("nft", "-f", "-", text="""
            add table inet cut
            add chain inet cut incoming { type filter hook input priority 0; }
            add chain inet cut outgoing { type filter hook postrouting priority 0; }
            add rule inet cut incoming iifname != "lo" drop
            add rule inet cut outgoing oifname != "lo" drop
            """)
        try:
            yield
        finally:
            self.run("nft", "delete table inet cut")


def http_get(port, path):
    """(status, text) from loopback."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(text):
    """Metrics by name and labels, less the prefix."""
    lines = (line.removeprefix("sandpool_") for line in text.splitlines() if line[0] != "#")
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


class Redis:
    """A real server. The test reaches it through its Unix socket."""

    def __init__(self, namespace, folder, *options):
        self.socket = folder / "redis.sock"
        self.command = [*namespace.wrapper, need_program("redis-server"), "--save", "", "--dir",
                        folder, "--protected-mode", "no", "--unixsocket", self.socket,
                        "--unixsocketperm", "777", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        wait_until(self._accepts, "Redis to listen")

    def _accepts(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def hung(self):
        return processes.stopped(self.process.pid)

    @contextlib.contextmanager
    def stream(self):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(str(self.socket))
            with connection.makefile("rwb") as stream:
                yield stream

    def pipeline(self, commands):
        with self.stream() as stream:
            for command in commands:
                words = [word if isinstance(word, bytes) else str(word).encode()
                         for word in command]
                stream.write(b"*%d\r\n" % len(words))
                stream.writelines(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
            stream.flush()
            return [self._reply(stream) for _ in commands]

    def call(self, *words):
        return self.pipeline([words])[0]

    def _reply(self, stream):
        line = stream.readline().rstrip()
        kind, rest = line[:1], line[1:]
        assert kind != b"-", line
        if kind == b"*":
            return [self._reply(stream) for _ in range(int(rest))]
        if kind == b"$":
            return None if int(rest) < 0 else stream.read(int(rest) + 2)[:-2]
        return int(rest) if kind == b":" else rest


def derived_key(secret, use):
    return hmac.digest(hashlib.sha256(secret).digest(), f"sandpool {use}".encode(), "sha256")


def signed_record(secret, host, address="", sequence=1, pools=(), tenants=()):
    """A capacity record, written from the manual's description of it."""
    entries = [[pool, bytes(16), 1, 8, 8, 0, 0, 0, 0, 8, 0] for pool in pools]
    body = b"\x01" + msgpack.packb([host, address, 1, sequence, 0, 0, 8, entries, list(tenants)])
    return body + hmac.digest(derived_key(secret, "capacity record"), body, "sha256")


class Host(Daemon):
    """A daemon with a namespace and an address of its own."""

    def __init__(self, name, namespace, address, settings):
        super().__init__(settings, wrapper=namespace.wrapper)
        self.name, self.namespace, self.address = name, namespace, address

    def view(self):
        return {entry["host"]: entry for entry in self.stats()["fleet"]}

    def metric(self, name):
        return samples(self.namespace.inside(http_get, METRICS_PORT, "/metrics")[1])[name]


class Fleet(contextlib.ExitStack):
    def __init__(self, *redis_options):
        super().__init__()
        self.hosts = {}
        self.secret = os.urandom(32)
        self.hub = Namespace()
        self.callback(self.hub.close)
        self.folder = Path(tempfile.mkdtemp(prefix="sandpool-fleet-"))
        self.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        # Without an address of its own, a bridge changes it as ports join, and ARP goes stale.
        self.hub.ip("link add name hub address 02:00:00:00:00:01 type bridge",
                    f"address add {HUB}/24 dev hub", "link set dev hub up")
        self.redis = Redis(self.hub, self.folder, *redis_options)
        self.callback(self.redis.stop)
        self._ports = 0

    def private_file(self, name, data):
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_bytes(data)
        return path

    def _plug_in(self):
        self._ports += 1
        namespace, port = Namespace(), f"port{self._ports}"
        address = f"{SUBNET}.{self._ports}"
        self.callback(namespace.close)
        self.hub.ip(f"link add name {port} type veth peer name eth0 netns {namespace.holder.pid}",
                    f"link set dev {port} master hub up")
        namespace.ip(f"address add {address}/24 dev eth0", "link set dev eth0 up")
        return namespace, address

    def host(self, name, settings, *, redis=f"redis://{HUB}", secret=None, namespace=None):
        """A host that has yet to start. Use it in a `with`, or call `add`."""
        namespace, address = (namespace, HUB) if namespace else self._plug_in()
        return Host(name, namespace, address, textwrap.dedent(f"""
            [server]
            max_running = 4
            metrics = 127.0.0.1:{METRICS_PORT}
            [fleet]
            name = {name}
            redis = {redis}
            listen = 0.0.0.0:{FLEET_PORT}
            secret_file = {self.private_file(f"{name}.key", secret or self.secret)}
            """) + textwrap.dedent(settings))

    def add(self, name, settings, **options):
        self.hosts[name] = self.enter_context(self.host(name, settings, **options))
        return self.hosts[name]

    def settle(self):
        """Waits until all see all, idle and stocked."""
        def is_idle(entry):
            return not entry["draining"] and not any(
                pool["leased"] or pool["queued"] or not pool["warm"]
                for pool in entry["pools"].values())

        for host in self.hosts.values():
            wait_until(lambda: (view := host.view()).keys() == self.hosts.keys()
                       and all(map(is_idle, view.values())), f"{host.name} to see an idle fleet")
