"""Three Kafka nodes on loopback, and a deployment whose topics `create-topics` replicates there."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
from confluent_kafka import KafkaException, Producer

from slugline.local.servers import HOST, KafkaServer, RedisServer, find_free_ports
from slugline.local.stack import Stack
from slugline.settings import Settings
from tests.support.deployment import PARTITION_COUNT, Deployment, wait_until

NODE_IDS = (1, 2, 3)


class KafkaCluster:
    """Three nodes that keep Kafka's defaults for new topics: one replica, and one in sync."""

    def __init__(self, directory, programs_directory):
        ports = find_free_ports(2 * len(NODE_IDS))
        broker_ports = dict(zip(NODE_IDS, ports[::2], strict=True))
        controller_ports = dict(zip(NODE_IDS, ports[1::2], strict=True))
        voters = [f"{node_id}@{HOST}:{port}" for node_id, port in controller_ports.items()]
        properties = {
            "controller.quorum.voters": ",".join(voters),
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "auto.create.topics.enable": "false",  # or a client could recreate a deleted topic
        }
        cluster_id = uuid.uuid4()
        self.nodes = {
            node_id: KafkaServer(
                directory / f"kafka-{node_id}",
                programs_directory,
                broker_ports[node_id],
                controller_ports[node_id],
                properties | {"node.id": node_id},
                cluster_id,
            )
            for node_id in NODE_IDS
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def start(self):
        """Start the nodes together, as none listens before a majority runs."""
        with ThreadPoolExecutor() as executor:
            list(executor.map(KafkaServer.start, self.nodes.values()))

    def kill_node(self, node_id):
        """Send SIGKILL to a node's JVM if it runs, so that it hands over no partition."""
        node = self.nodes[node_id]
        command = [str(part) for part in node.build_command()]
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.cmdline() == command:
                    process.kill()
        node.stop()

    def kill_nodes(self):
        """Kill every node. A node that has lost its quorum would not stop gracefully."""
        for node_id in self.nodes:
            self.kill_node(node_id)


@contextmanager
def open_cluster_stack(directory):
    """Yield a `Stack` whose `kafka` is a `KafkaCluster`, with its files in `directory`."""
    programs_directory = Settings().cache_dir / "programs"
    with ExitStack() as cleanup:
        redis = RedisServer(directory / "redis", programs_directory, *find_free_ports(1))
        cleanup.callback(redis.stop)
        redis.start()
        cluster = KafkaCluster(directory, programs_directory)
        cleanup.callback(cluster.kill_nodes)
        cluster.start()
        yield Stack(cluster, redis, directory)


class ReplicatedDeployment(Deployment):
    """A deployment on a `KafkaCluster`."""

    def list_partitions(self, topic):
        """Return the metadata of each partition of `topic`, or an empty list if that fails."""
        with suppress(KafkaException):
            return list(self.admin.list_topics(topic, 2).topics[topic].partitions.values())
        return []

    def wait_until_in_sync(self):
        """Block until every node is in sync for every partition that the workers use."""
        topics = (self.input_topic, self.output_topic, self.dead_letter_topic, "__consumer_offsets")

        def is_in_sync(topic):
            in_sync_counts = {len(partition.isrs) for partition in self.list_partitions(topic)}
            return in_sync_counts == {len(NODE_IDS)}

        wait_until(lambda: all(map(is_in_sync, topics)), 120)

    def recreate_input_topic(self):
        """Delete the input topic, create it again, and replace `producer`."""
        self.admin.delete_topics([self.input_topic])[self.input_topic].result()
        node_count = len(NODE_IDS)
        wait_until(
            lambda: not any(self.list_partitions(self.input_topic) for _ in range(node_count))
        )
        self._create_topics()
        options = {"bootstrap.servers": self.stack.kafka.address, "log_level": 0}
        self.producer = Producer(options | {"enable.idempotence": True})

    def _create_topics(self):
        wait_until(lambda: len(self.admin.list_topics(timeout=60).brokers) == len(NODE_IDS))
        self.run_cli("create-topics", "--partitions", PARTITION_COUNT)
