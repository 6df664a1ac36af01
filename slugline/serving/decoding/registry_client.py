"""Reading schemas from a registry that has Confluent's HTTP API."""

import base64
import ssl
import uuid
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import orjson
from pydantic import BaseModel, Field, ValidationError

from slugline.errors import ServiceUnavailableError, SluglineError, describe_error
from slugline.kafka.login import CredentialsError
from slugline.settings import KafkaSettings
from slugline.tls import create_client_context

TIMEOUT_SECONDS = 5
MAX_RESPONSE_BYTES = 16 * 1024 * 1024
CHUNK_BYTES = 64 * 1024
# The API's own codes for a subject, a version and a schema that do not exist.
NOT_FOUND_CODES = (40401, 40402, 40403)
# Every registry has this resource, and it is small.
PROBE_PATH = "schemas/types"
CREDENTIALS_REMEDY = "Check kafka.schema_registry_username and _password, or _token."
OAUTH_REMEDY = "Check kafka.schema_registry_oauth_scope, _logical_cluster and _identity_pool."
URL_REMEDY = "Check kafka.schema_registry_url; Apicurio's ends in /apis/ccompat/v7."


class SchemaRegistryError(ServiceUnavailableError):
    """The registry gave no usable answer. That says nothing about a record, so try again later.

    `status` is the HTTP status, or None if there was no response.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UnknownSchemaError(Exception):
    """The registry works, and does not have a schema or one of its references."""


class Reference(BaseModel):
    """A schema that another one imports under `name`."""

    name: str
    subject: str
    version: int


class Schema(BaseModel):
    """A schema as the registry returns it."""

    definition: str = Field(alias="schema")
    type: str | None = Field(default=None, alias="schemaType")
    """`AVRO`, `PROTOBUF` or `JSON`. None also means Avro."""
    references: list[Reference] | None = None


class _Response(NamedTuple):
    status: int
    body: bytes

    @property
    def is_schema_missing(self) -> bool:
        """Whether this is the registry's own 404, and not that of a proxy or a wrong URL."""
        with suppress(ValueError, LookupError, TypeError):
            return self.status == 404 and orjson.loads(self.body)["error_code"] in NOT_FOUND_CODES
        return False


class SchemaRegistryClient:
    """A client of `kafka.schema_registry_url`. Its methods block, and cache nothing.

    They raise `SchemaRegistryError` after any failure but an `UnknownSchemaError`. The constructor
    raises `SluglineError` if a TLS file does not load.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        # requests is imported late, so that a worker with no registry starts without it.
        from slugline.kafka.login.oauth import get_registry_token_provider

        assert settings.schema_registry_url
        self.url = settings.schema_registry_url.rstrip("/")
        self._headers = _build_headers(settings)
        uses_oauth = settings.schema_registry_oauth_token_url
        self._token_provider = get_registry_token_provider(settings) if uses_oauth else None
        uses_tls = self.url.lower().startswith("https")
        self._tls_context = _create_tls_context(settings) if uses_tls else None

    def fetch_schema(self, schema_id: int | uuid.UUID, *, serialized: bool = False) -> Schema:
        """Return the schema with an id or a GUID. `serialized` asks for a Protobuf descriptor."""
        path = f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}"
        return self._fetch_schema_at(path + "?format=serialized" * serialized)

    def fetch_references(self, schema: Schema, *, serialized: bool = False) -> dict[str, Schema]:
        """Return all that `schema` refers to, by name, each after those that it refers to."""
        schemas: dict[str, Schema] = {}
        visited_names = set()

        def visit_references(parent: Schema) -> None:
            for reference in parent.references or ():
                if reference.name not in visited_names:
                    visited_names.add(reference.name)
                    subject = quote(reference.subject, safe="")
                    path = f"subjects/{subject}/versions/{reference.version}?deleted=true"
                    child = self._fetch_schema_at(path + "&format=serialized" * serialized)
                    visit_references(child)
                    schemas[reference.name] = child

        visit_references(schema)
        return schemas

    def _require_registry(self) -> None:
        """Raise `SchemaRegistryError` unless a registry answers, and accepts the credentials."""
        response = self._send_request(PROBE_PATH)
        if response.status != 200 or not response.body.lstrip().startswith(b"["):
            raise self._build_error(PROBE_PATH, response.status)

    def _fetch_schema_at(self, path: str) -> Schema:
        """Return the schema at `path`, which is relative to the registry's URL."""
        response = self._send_request(path)
        if response.status == 404 and not response.is_schema_missing:
            # Either the URL is wrong, or this registry lacks the resource, as older ones do GUIDs.
            self._require_registry()
            response = self._send_request(path)
        if response.status == 404:
            raise UnknownSchemaError(f"the schema registry has no {path.partition('?')[0]}")
        if response.status == 200:
            with suppress(ValidationError):
                return Schema.model_validate_json(response.body)
        raise self._build_error(path, response.status)

    def _send_request(self, path: str) -> _Response:
        """Return the response to a GET of `path`, whatever its status."""
        from slugline.http_session import create_session, find_root_cause

        headers = self._headers | self._build_oauth_headers()
        try:
            # After a redirect to another host, requests omits the Authorization header.
            with (
                create_session(self._tls_context) as session,
                session.get(
                    f"{self.url}/{path}", headers=headers, timeout=TIMEOUT_SECONDS, stream=True
                ) as response,
            ):
                body = b""
                for chunk in response.iter_content(CHUNK_BYTES):
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        break
                return _Response(response.status_code, body)
        except (OSError, ValueError) as error:  # the exceptions of requests are OSErrors
            cause = find_root_cause(error)
            keys = "ca_file and _cert_file" if isinstance(cause, ssl.SSLError) else "url"
            raise SchemaRegistryError(
                f"The schema registry at {self.url} did not respond ({describe_error(cause)}). "
                f"Check that it is running, and kafka.schema_registry_{keys}."
            ) from cause

    def _build_oauth_headers(self) -> dict[str, str]:
        """Return the header with a current OAuth token, if there is a token endpoint."""
        if self._token_provider is None:
            return {}
        try:
            return {"Authorization": f"Bearer {self._token_provider.token()}"}
        except CredentialsError as error:
            raise SchemaRegistryError(error.args[0]) from error

    def _build_error(self, path: str, status: int) -> SchemaRegistryError:
        """Return the error for an unusable response. It omits the body, which may echo a secret."""
        if status in (401, 403):
            remedy = OAUTH_REMEDY if self._token_provider else CREDENTIALS_REMEDY
        else:
            remedy = "Check its health." if status == 429 or status >= 500 else URL_REMEDY
        answer = "an unexpected body" if status == 200 else f"HTTP {status}"
        return SchemaRegistryError(
            f"The schema registry at {self.url} answered {answer} for {path}. {remedy}", status
        )


def _build_headers(settings: KafkaSettings) -> dict[str, str]:
    """Return the headers that are the same in every request."""
    headers = {
        "Accept": "application/vnd.schemaregistry.v1+json, application/json",
        "Authorization": _build_authorization(settings),
        "target-sr-cluster": settings.schema_registry_logical_cluster,
        "Confluent-Identity-Pool-Id": settings.schema_registry_identity_pool,
    }
    return {name: value for name, value in headers.items() if value}


def _build_authorization(settings: KafkaSettings) -> str | None:
    """Return the `Authorization` header for a fixed token or a password, or else None."""
    if settings.schema_registry_token:
        token = settings.schema_registry_token.get_secret_value().strip()
        if not (token.isascii() and token.isprintable()):  # http.client's error would quote it
            raise SluglineError("kafka.schema_registry_token must be one line of ASCII text.")
        return f"Bearer {token}"
    if settings.schema_registry_password and not settings.schema_registry_oauth_token_url:
        password = settings.schema_registry_password.get_secret_value()
        credentials = f"{settings.schema_registry_username}:{password}"
        return f"Basic {base64.b64encode(credentials.encode()).decode()}"
    return None


def _create_tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    """Return a context that verifies the registry as a broker is verified, with its own files."""
    try:
        return create_client_context(
            settings.schema_registry_ca_file,
            settings.schema_registry_cert_file,
            settings.schema_registry_key_file,
        )
    except OSError:
        raise SluglineError(
            "Cannot load the schema registry's TLS files. Check that "
            "kafka.schema_registry_ca_file, _cert_file and _key_file are unencrypted PEM."
        ) from None
