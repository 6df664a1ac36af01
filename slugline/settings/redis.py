"""The `[redis]` section."""

import re
from typing import Self

from pydantic import Field, SecretStr, model_validator

from slugline.settings.fields import TlsSection


class RedisSettings(TlsSection):
    """The `[redis]` section: the servers and their credentials."""

    url: SecretStr = Field(
        default=SecretStr("redis://localhost:6379/0"),
        description="The URL of a Redis or Valkey server, of a cluster, or of Sentinels "
        "(`redis+sentinel://HOST:PORT,HOST:PORT/NAME`). `url_file` reads it from a file, and the "
        "flag is `--redis-url`.",
    )
    username: str | None = Field(
        default=None, description="The ACL username. A username in `url` takes precedence."
    )
    password: SecretStr | None = Field(
        default=None,
        description="The password. `password_file` reads it from a file, and a password in `url` "
        "takes precedence.",
    )
    sentinel_username: str | None = Field(
        default=None, description="The ACL username for the Sentinels themselves."
    )
    sentinel_password: SecretStr | None = Field(
        default=None,
        description="The password of the Sentinels themselves. `sentinel_password_file` reads it "
        "from a file.",
    )

    @property
    def uses_tls(self) -> bool:
        """Whether the scheme of `url` selects TLS."""
        return bool(re.match(r"(?i)(redis|valkey)s(\+sentinel)?:", self.url.get_secret_value()))

    @property
    def uses_sentinel(self) -> bool:
        """Whether the hosts in `url` are Sentinels."""
        return bool(re.match(r"(?i)\w+\+sentinel:", self.url.get_secret_value()))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Raise `ValueError` for a key that would be ignored, or a password that breaks the URL."""
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("ca_file and cert_file require a url that starts with rediss://")
        if (self.sentinel_username or self.sentinel_password) and not self.uses_sentinel:
            raise ValueError(
                "Sentinel credentials require a url that starts with redis+sentinel://"
            )
        # Part of such a password would be parsed as the host, and shown in error messages.
        if re.match(r"(?i)(redis|valkey)[\w+]*://[^/?#]*[/?#].*@", self.url.get_secret_value()):
            raise ValueError("percent-encode the url's password, or give it as redis.password")
        return self
