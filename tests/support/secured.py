"""A Kafka and a Redis on loopback that require TLS, authentication and permissions."""

import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from slugline.local.servers import HOST, KafkaServer, RedisServer, find_free_ports
from slugline.local.stack import Stack
from slugline.settings import Settings

PASSWORD = "made-up-7f3a"
LISTENER_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_SSL",
    "OAUTH": "SASL_SSL",
    "PROXIED": "PLAINTEXT",
}


@dataclass(frozen=True)
class SecuredStack:
    """`stack` has the plaintext ports. `directory` has the certificates and the `password` file."""

    stack: Stack
    directory: Path
    kafka_ports: dict[str, int]
    """The port of each listener in `LISTENER_PROTOCOLS`."""
    redis_tls_port: int
    proxy_port: int
    """The port that the listener `PROXIED` advertises, on which a test starts a `BrokerProxy`."""


class SecuredRedisServer(RedisServer):
    """Its TLS port requires a client certificate. Its plaintext port is for the tests' own use."""

    def __init__(self, directory, cache_directory, port, tls_port, certificate_directory):
        super().__init__(directory, cache_directory, port)
        self._tls_port = tls_port
        self._certificate_directory = certificate_directory

    def build_command(self):
        """Return the command line, with TLS and the users `worker` and `outsider`."""
        command = [*super().build_command(), "--tls-port", str(self._tls_port)]
        command += ["--tls-ca-cert-file", self._certificate_directory / "ca.pem"]
        command += ["--tls-cert-file", self._certificate_directory / "server.pem"]
        command += ["--tls-key-file", self._certificate_directory / "server.key"]
        for user, key_pattern in (("worker", "slugline:*"), ("outsider", "other:*")):
            command += ["--user", user, "on", f">{PASSWORD}", f"~{key_pattern}", f"&{key_pattern}"]
            command += ["+@all", "-@dangerous"]
        return command


def write_certificates(directory):
    """Write two CAs, and a server's and a client's certificate from the first, as users make them.

    A CA from plain `openssl req -x509` has no keyUsage extension, so it fails the strict X.509
    checks that Python enables by default from 3.13. The server's certificate names only `HOST`.
    """

    def run_openssl(arguments):
        subprocess.run(
            ["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True
        )

    new_key = "-newkey rsa:2048 -nodes"
    for name in ("ca", "other-ca"):
        run_openssl(f"req -x509 {new_key} -subj /CN={name} -keyout {name}.key -out {name}.pem")
    (directory / "server.ext").write_text(f"subjectAltName=IP:{HOST}\n")
    (directory / "client.ext").write_text("subjectAltName=DNS:worker.test\n")
    for name, common_name in (("server", "server"), ("client", "worker")):
        run_openssl(f"req {new_key} -subj /CN={common_name} -keyout {name}.key -out {name}.csr")
        run_openssl(
            f"x509 -req -in {name}.csr -extfile {name}.ext -CA ca.pem -CAkey ca.key "
            f"-CAcreateserial -out {name}.pem"
        )
    run_openssl(f"pkcs8 -topk8 -in client.key -passout pass:{PASSWORD} -out encrypted.key")
    keystore = (directory / "server.key").read_text() + (directory / "server.pem").read_text()
    (directory / "keystore.pem").write_text(keystore)


def build_broker_properties(certificate_directory, listener_ports, controller_port, proxy_port):
    """Return the broker's properties for the listeners, the SASL users and ACL enforcement."""
    listeners, advertised_listeners = (
        ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())
        for ports in (listener_ports, listener_ports | {"PROXIED": proxy_port})
    )
    protocols = LISTENER_PROTOCOLS | {"CONTROLLER": "PLAINTEXT"}
    package = "org.apache.kafka.common.security"
    users = f'user_worker="{PASSWORD}" user_outsider="{PASSWORD}"'
    plain_login = f"{package}.plain.PlainLoginModule required {users};"
    scram_login = f"{package}.scram.ScramLoginModule required;"
    oauth_login = f"{package}.oauthbearer.OAuthBearerLoginModule required;"
    return {
        "listeners": f"{listeners},CONTROLLER://{HOST}:{controller_port}",
        "advertised.listeners": advertised_listeners,
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificate_directory / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate_directory / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/,DEFAULT",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": plain_login,
        "listener.name.login.scram-sha-256.sasl.jaas.config": scram_login,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram_login,
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": oauth_login,
        # With any limit, a session also ends when its token expires.
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the tests' own client, and TLS with no certificate
    }


def grant_worker_permissions(deployment):
    """Give the user `worker` only the ACLs that the docs list. None allows creating a topic."""
    permissions = [
        (ResourceType.TOPIC, deployment.input_topic, AclOperation.READ),
        (ResourceType.TOPIC, deployment.output_topic, AclOperation.WRITE),
        (ResourceType.TOPIC, deployment.dead_letter_topic, AclOperation.WRITE),
        (ResourceType.GROUP, deployment.group, AclOperation.READ),
        (ResourceType.TRANSACTIONAL_ID, f"{deployment.group}.", AclOperation.WRITE),
    ]
    bindings = [
        AclBinding(
            resource_type,
            name_prefix,
            ResourcePatternType.PREFIXED,
            "User:worker",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        for resource_type, name_prefix, operation in permissions
    ]
    for future in deployment.admin.create_acls(bindings).values():
        future.result()


@contextmanager
def open_secured_stack(directory):
    """Start both servers with new certificates in `directory`, and yield a `SecuredStack`."""
    write_certificates(directory)
    (directory / "password").write_text(f"{PASSWORD}\n")
    programs = Settings().cache_dir / "programs"
    redis_port, redis_tls_port, controller_port, proxy_port, *ports = find_free_ports(
        4 + len(LISTENER_PROTOCOLS)
    )
    kafka_ports = dict(zip(LISTENER_PROTOCOLS, ports, strict=True))
    properties = build_broker_properties(directory, kafka_ports, controller_port, proxy_port)
    kafka = KafkaServer(
        directory / "kafka", programs, kafka_ports["PLAINTEXT"], controller_port, properties
    )
    redis = SecuredRedisServer(directory / "redis", programs, redis_port, redis_tls_port, directory)
    with ExitStack() as cleanup:
        for server in (redis, kafka):
            cleanup.callback(server.stop)
            server.start()
        admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            credential = UserScramCredentialUpsertion(
                "worker", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            admin.alter_user_scram_credentials([credential])["worker"].result()
        stack = Stack(kafka, redis, directory)
        yield SecuredStack(stack, directory, kafka_ports, redis_tls_port, proxy_port)
