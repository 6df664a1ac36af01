"""The `[kafka]` section."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    JsonValue,
    SecretStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from slugline.settings.fields import Name, TlsSection

# Kafka 4 speaks no older protocol.
MIN_API_VERSION = (2, 1)
_BROKER_ADDRESS = re.compile(r"\s*(\w+://)?([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?\s*")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_TOPIC_NAMES = TypeAdapter(list[Name])


def _join_topic_names(value: Any) -> str:
    """Return the distinct topics of a list or of a comma-separated string, joined by commas."""
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    try:
        if topics := _TOPIC_NAMES.validate_python(names):
            return ",".join(dict.fromkeys(topics))
    except ValidationError:
        pass
    raise ValueError(
        "must be topic names of at most 140 letters, digits, '.', '_' and '-', joined by commas"
    )


def _check_pattern(pattern: str) -> str:
    """Return `pattern`, or raise `ValueError` if it is not a regular expression."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return pattern


def _check_http_url(url: str) -> str:
    """Return `url`, or raise `ValueError` unless it is an HTTP URL with no credentials."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with https:// or http://, and name a host")
    if "@" in parts.netloc:
        raise ValueError("must not contain credentials, which have settings of their own")
    return url


def _is_unencrypted(url: str) -> bool:
    """Return True if a request to `url` would cross the network without TLS."""
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname not in _LOOPBACK_HOSTS


_HttpUrl = Annotated[str, AfterValidator(_check_http_url)]


class KafkaSettings(TlsSection):
    """The `[kafka]` section: the cluster, its topics and its credentials."""

    bootstrap_servers: str = Field(
        default="localhost:9092",
        description="The brokers as `host:port`, separated by commas. The flag is "
        "`--bootstrap-servers`.",
    )
    group: Name = Field(
        default="slugline",
        description="The workers' consumer group. If it is unset and `output_topic` is not the "
        "default, they use `slugline.workers.OUTPUT_TOPIC`, so that each deployment reads every "
        "record.",
    )
    input_topic: Annotated[str, BeforeValidator(_join_topic_names)] = Field(
        default="news.headlines",
        description="The topic from which workers read headlines, or several joined by commas.",
    )
    input_pattern: Annotated[str, AfterValidator(_check_pattern)] | None = Field(
        default=None,
        description="A regular expression that replaces `input_topic`. Workers read every topic "
        "whose whole name it matches, including new ones, but never the deployment's own outputs.",
    )
    output_topic: Name = Field(
        default="news.labelled",
        description="The topic to which workers write results. It is also the prefix of label "
        "topics.",
    )
    dead_letter_topic: Name = Field(
        default="news.dead-letters", description="The topic for records that cannot be classified."
    )
    corrections_topic: Name = Field(
        default="news.corrections",
        description="The topic from which the trainer reads corrections.",
    )
    session_timeout_seconds: float = Field(
        default=45,
        ge=6,
        description="How long a dead worker keeps its partitions. A short timeout also evicts live "
        "workers during a brief network fault. It must be within the broker's bounds.",
    )
    transaction_timeout_seconds: float = Field(
        default=10,
        ge=1,
        description="With `worker.exactly_once`, how long a dead worker's open transaction can "
        "delay the subscribers of its output.",
    )
    delivery_timeout_seconds: float = Field(
        default=60, ge=2, description="How long one delivery attempt may take."
    )
    trust_broker_transactions: bool = Field(
        default=False,
        description="Whether to use transactions on Kafka 4.3 and 4.4. Set it only if the brokers "
        "have the fix for KAFKA-20734.",
    )
    api_version: str | None = Field(
        default=None,
        pattern=r"^[0-9]+\.[0-9]+(\.[0-9]+)?$",
        coerce_numbers_to_str=True,
        description="The newest Kafka release whose protocol is used, such as `2.8`. If it is "
        "unset, the version is negotiated, which Azure Event Hubs may not answer.",
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = Field(
        default=None,
        description="If it is unset, a username or `AWS_MSK_IAM` implies `SASL_SSL`, and a CA or a "
        "certificate implies `SSL`.",
    )
    key_password: SecretStr | None = Field(
        default=None,
        description="The private key's password. `key_password_file` reads it from a file.",
    )
    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = Field(
        default="PLAIN",
        description="The SASL mechanism. `AWS_MSK_IAM` uses the AWS SDK's credentials, and the "
        "others use `username` and `password`.",
    )
    username: str | None = Field(
        default=None, description="The SASL username, or the client id for `OAUTHBEARER`."
    )
    password: SecretStr | None = Field(
        default=None,
        description="The SASL password, or the client secret for `OAUTHBEARER`. `password_file` "
        "reads it from a file.",
    )
    oauth_token_url: _HttpUrl | None = Field(
        default=None,
        description="The endpoint that issues tokens for `OAUTHBEARER`, by the client credentials "
        "grant.",
    )
    oauth_scope: str | None = Field(
        default=None, description="The scopes to request with each token, separated by spaces."
    )
    oauth_extensions: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z]+=[!-+\--~]+(,[A-Za-z]+=[!-+\--~]+)*$",
        description="The SASL extensions to send with each token, as `key=value` joined by commas.",
    )
    oauth_ca_file: FilePath | None = Field(
        default=None,
        description="The PEM file of CAs to trust for `oauth_token_url`. If it is unset, public "
        "CAs are used.",
    )
    aws_region: str | None = Field(
        default=None,
        pattern=r"^[a-z0-9-]+$",
        description="The cluster's region, for `AWS_MSK_IAM`. If it is unset, it comes from the "
        "brokers' host name, `AWS_REGION`, `AWS_DEFAULT_REGION` or the AWS profile, in that order.",
    )
    schema_registry_url: _HttpUrl | None = Field(
        default=None,
        description="The schema registry for Avro and Protobuf records. JSON behind Confluent's "
        "prefix needs no registry.",
    )
    schema_registry_username: str | None = Field(
        default=None, description="The schema registry's username, API key or OAuth client id."
    )
    schema_registry_password: SecretStr | None = Field(
        default=None,
        description="The schema registry's password, API secret or OAuth client secret. "
        "`schema_registry_password_file` reads it from a file.",
    )
    schema_registry_token: SecretStr | None = Field(
        default=None,
        description="A bearer token for the schema registry. `schema_registry_token_file` reads it "
        "from a file.",
    )
    schema_registry_oauth_token_url: _HttpUrl | None = Field(
        default=None,
        description="The endpoint that issues the schema registry's bearer tokens, by the client "
        "credentials grant. It is sent `schema_registry_username` and `schema_registry_password`.",
    )
    schema_registry_oauth_scope: str | None = Field(
        default=None, description="The scopes to request with those tokens, separated by spaces."
    )
    schema_registry_oauth_ca_file: FilePath | None = Field(
        default=None,
        description="The PEM file of CAs to trust for `schema_registry_oauth_token_url`.",
    )
    schema_registry_logical_cluster: Name | None = Field(
        default=None,
        description="The registry's id (`lsrc-ID`), which Confluent Cloud needs with a token.",
    )
    schema_registry_identity_pool: Name | None = Field(
        default=None, description="The identity pool (`pool-ID`) of that token in Confluent Cloud."
    )
    schema_registry_ca_file: FilePath | None = Field(
        default=None, description="The PEM file of CAs to trust for the schema registry."
    )
    schema_registry_cert_file: FilePath | None = Field(
        default=None, description="The PEM file of the client certificate for the schema registry."
    )
    schema_registry_key_file: FilePath | None = Field(
        default=None,
        description="That certificate's private key, if `schema_registry_cert_file` does not "
        "contain it.",
    )
    client: dict[str, JsonValue] = Field(
        default_factory=dict, repr=False, description="A table of kafka-python's own settings."
    )

    @property
    def input_topics(self) -> tuple[str, ...]:
        """The topics in `input_topic`. `slugline.kafka.inputs` also applies `input_pattern`."""
        return tuple(self.input_topic.split(","))

    @property
    def api_version_numbers(self) -> tuple[int, ...] | None:
        """The major and minor numbers of `api_version`, or None if it is unset."""
        return tuple(map(int, self.api_version.split(".")[:2])) if self.api_version else None

    @property
    def worker_group(self) -> str:
        """The workers' consumer group: `group` if it is set, or else one for `output_topic`."""
        is_default_output = self.output_topic == type(self).model_fields["output_topic"].default
        if "group" in self.model_fields_set or is_default_output:
            return self.group
        return f"{self.group}.workers.{self.output_topic}"

    @property
    def protocol(self) -> str:
        """The security protocol in effect. Credentials go over TLS unless it is set otherwise."""
        if self.security_protocol:
            return self.security_protocol
        if self.username or self.sasl_mechanism == "AWS_MSK_IAM":
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Raise `ValueError` for a combination that cannot work or that would be ignored."""
        if not all(map(_BROKER_ADDRESS.fullmatch, self.bootstrap_servers.split(","))):
            raise ValueError("bootstrap_servers must be host:port, with commas between several")
        if (self.api_version_numbers or MIN_API_VERSION) < MIN_API_VERSION:
            raise ValueError(f"api_version must be at least 2.1; got {self.api_version}")
        if (self.ca_file or self.cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError(f"security_protocol {self.protocol} uses no ca_file or cert_file")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file requires cert_file")
        self._check_topics()
        self._check_login()
        self._check_oauth()
        self._check_schema_registry()
        self._check_schema_registry_oauth()
        return self

    def _check_topics(self) -> None:
        """Raise `ValueError` if workers or trainers would read a topic that has another purpose."""
        written_topics = (self.output_topic, self.dead_letter_topic)
        input_topics = () if self.input_pattern else self.input_topics
        for topic in input_topics:
            if topic in written_topics:
                raise ValueError(
                    f"input_topic {topic!r} must differ from output_topic and dead_letter_topic"
                )
        if self.corrections_topic in (*input_topics, *written_topics):
            raise ValueError(
                f"corrections_topic {self.corrections_topic!r} must differ from the other topics"
            )

    def _check_login(self) -> None:
        """Raise `ValueError` unless the credentials are those that `sasl_mechanism` uses."""
        if self.sasl_mechanism == "AWS_MSK_IAM":
            if self.username or self.password or self.protocol != "SASL_SSL":
                raise ValueError("AWS_MSK_IAM requires SASL_SSL, and uses no username or password")
        elif not bool(self.username) == bool(self.password) == self.protocol.startswith("SASL"):
            raise ValueError("username, password and a SASL security_protocol require each other")
        elif self.aws_region:
            raise ValueError("aws_region requires sasl_mechanism AWS_MSK_IAM")

    def _check_oauth(self) -> None:
        """Raise `ValueError` for incomplete OAuth settings, or a secret that TLS would miss."""
        if self.sasl_mechanism != "OAUTHBEARER":
            if any(value for key, value in self if key.startswith("oauth_")):
                raise ValueError("the oauth_ settings require sasl_mechanism OAUTHBEARER")
            return
        if not (self.oauth_token_url and self.username):
            raise ValueError("OAUTHBEARER requires oauth_token_url, username and password")
        if _is_unencrypted(self.oauth_token_url) and self.protocol == "SASL_SSL":
            raise ValueError("oauth_token_url must be https://, as it is sent the password")

    def _check_schema_registry(self) -> None:
        """Raise `ValueError` for incomplete or conflicting credentials of the schema registry."""
        is_any_set = any(value for key, value in self if key.startswith("schema_registry_"))
        if is_any_set and not self.schema_registry_url:
            raise ValueError("the schema_registry_ settings require schema_registry_url")
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise ValueError("schema_registry_username and _password require each other")
        if self.schema_registry_username and self.schema_registry_token:
            raise ValueError("set either schema_registry_username or schema_registry_token")
        if self.schema_registry_key_file and not self.schema_registry_cert_file:
            raise ValueError("schema_registry_key_file requires schema_registry_cert_file")

    def _check_schema_registry_oauth(self) -> None:
        """Raise `ValueError` as `_check_oauth` does, for the schema registry's OAuth settings."""
        token_url = self.schema_registry_oauth_token_url
        if not any(value for key, value in self if key.startswith("schema_registry_oauth_")):
            return
        if not (token_url and self.schema_registry_username):
            raise ValueError(
                "OAuth requires schema_registry_oauth_token_url, schema_registry_username and "
                "schema_registry_password"
            )
        if _is_unencrypted(token_url) and not _is_unencrypted(self.schema_registry_url or ""):
            raise ValueError(
                "schema_registry_oauth_token_url must be https://, as it is sent the password"
            )
