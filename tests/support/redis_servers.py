"""Redis and Valkey on loopback, as a cluster or behind Sentinels, with a primary that can fail."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

import redis

from slugline.local import downloads
from slugline.local.servers import HOST, Server, find_free_ports
from slugline.settings import Settings
from tests.support.deployment import wait_until

PASSWORD = "data-secret"
SENTINEL_PASSWORD = "sentinel-secret"
PRIMARY_NAME = "news"
SLOT_COUNT = 16384
FAILURE_TIMEOUT_MS = 1000
# The user `worker` has the ACL that the manual recommends.
DATA_NODE_CONFIG = f"""
save ""
repl-diskless-sync-delay 0
repl-ping-replica-period 1
user worker on >{PASSWORD} ~slugline:* &slugline:* +@all -@dangerous
"""


def find_executable(program):
    """Return the server executable of `program`, which is "redis" or "valkey"."""
    programs = Settings().cache_dir / "programs"
    if program == "redis":
        return downloads.find_or_install_redis(programs)
    prefix = downloads.install_from_conda_forge(
        programs / "valkey-server", "Valkey", "valkey-server"
    )
    return prefix / "bin/valkey-server"


class Node(Server):
    """One server with the lines of `config`. `client` connects as the default user."""

    def __init__(self, program, directory, config, *flags, password=None):
        port, self.bus_port = find_free_ports(2)
        super().__init__(directory / str(port), port)
        self.address = f"{HOST}:{port}"
        self.client = redis.Redis.from_url(f"redis://{self.address}", password=password, protocol=2)
        config_file = self.directory / "server.conf"
        config = config.replace("BUS_PORT", str(self.bus_port))
        config_file.write_text(f'bind {HOST}\nport {port}\ndir "{self.directory}"\n{config}\n')
        self._command = [find_executable(program), config_file, *flags]

    def build_command(self):
        """Return the command line."""
        return self._command


@contextmanager
def open_node_factory(program, directory):
    """Yield a function that starts a `Node`. Every node is stopped afterwards."""
    with ExitStack() as exit_stack:

        def start_node(config=DATA_NODE_CONFIG, *flags, **options):
            node = Node(program, directory, config, *flags, **options)
            exit_stack.callback(node.stop)
            node.start()
            return node

        yield start_node


def wait_for_replication(replica):
    """Block until `replica` has synchronized with its primary."""
    wait_until(lambda: replica.client.info("replication").get("master_link_status") == "up")


def start_replica(start_node, primary):
    """Start and return a synchronized replica of `primary`."""
    replica = start_node(f"{DATA_NODE_CONFIG}replicaof {HOST} {primary.port}")
    wait_for_replication(replica)
    return replica


def start_sentinels(start_node):
    """Start a primary, a replica and a Sentinel. Return the primary and the Sentinel."""
    primary = start_node()
    start_replica(start_node, primary)
    config = (
        f"requirepass {SENTINEL_PASSWORD}\n"
        f"sentinel monitor {PRIMARY_NAME} {HOST} {primary.port} 1\n"
        f"sentinel down-after-milliseconds {PRIMARY_NAME} {FAILURE_TIMEOUT_MS}\n"
        f"sentinel failover-timeout {PRIMARY_NAME} {3 * FAILURE_TIMEOUT_MS}"
    )
    sentinel = start_node(config, "--sentinel", password=SENTINEL_PASSWORD)

    def is_replica_known():
        replicas = sentinel.client.sentinel_slaves(PRIMARY_NAME)
        return replicas and replicas[0]["master-link-status"] == "ok"

    wait_until(is_replica_known)
    return primary, sentinel


def start_cluster(start_node, key):
    """Start three primaries, and a replica of the one that has `key`. Return that one first."""
    config = (
        f"{DATA_NODE_CONFIG}cluster-enabled yes\ncluster-port BUS_PORT\n"
        f"cluster-node-timeout {FAILURE_TIMEOUT_MS}\ncluster-replica-validity-factor 0"
    )
    *primaries, replica = nodes = [start_node(config) for _ in range(4)]

    def run_command(node, *arguments):
        return node.client.execute_command("CLUSTER", *arguments)

    for index, node in enumerate(primaries):
        first, end = index * SLOT_COUNT // 3, (index + 1) * SLOT_COUNT // 3
        run_command(node, "SET-CONFIG-EPOCH", index + 1)
        run_command(node, "ADDSLOTSRANGE", first, end - 1)
        if first <= redis.crc.key_slot(key.encode()) < end:
            owner = node
    for index, node in enumerate(nodes):
        for other in nodes[:index]:
            run_command(node, "MEET", HOST, other.port, other.bus_port)
    owner_id = run_command(owner, "MYID")
    wait_until(lambda: owner_id in run_command(replica, "NODES"))
    run_command(replica, "REPLICATE", owner_id)
    wait_for_replication(replica)
    for node in nodes:
        wait_until(lambda node=node: b"cluster_state:ok" in run_command(node, "INFO"))
        wait_until(lambda node=node: b"slave" in run_command(node, "NODES"))
    return sorted(primaries, key=lambda node: node is not owner)


class Endpoint(socketserver.ThreadingTCPServer):
    """Forwards each new connection to `target`, as a managed service's host name does."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__((HOST, 0), None)
        self.target = target
        self.address = f"{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, _):
        """Copy bytes in both directions until the client disconnects."""

        def copy_bytes(source, destination):
            with suppress(OSError):
                while data := source.recv(65536):
                    destination.sendall(data)

        with socket.create_connection((HOST, self.target.port)) as upstream:
            threading.Thread(target=copy_bytes, args=(upstream, request), daemon=True).start()
            copy_bytes(request, upstream)

    def server_close(self):
        """Stop accepting connections."""
        self.shutdown()
        super().server_close()
