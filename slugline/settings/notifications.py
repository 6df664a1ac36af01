"""The `[notifications]` section."""

import re
from base64 import b64decode
from typing import Self

from pydantic import Field, SecretStr, model_validator

from slugline.settings.fields import Section

BASE64_SECRET_PREFIX = "whsec_"
_URL_PATTERN = re.compile(r"https?://[\w.\-:\[\]]+([/?][!-~]*)?", re.ASCII)


class NotificationSettings(Section):
    """The `[notifications]` section: the webhook and its signing key."""

    webhook_url: SecretStr | None = Field(
        default=None,
        description="The URL that is sent a JSON event for each release, refusal, finished job and "
        "drift alarm. `webhook_url_file` reads it from a file.",
    )
    webhook_secret: SecretStr | None = Field(
        default=None,
        description="The key that signs each event: `whsec_` and Base64, or any other text. If it "
        "is unset, events are not signed. `webhook_secret_file` reads it from a file.",
    )

    @property
    def signing_key(self) -> bytes | None:
        """The bytes of `webhook_secret`, or None if it is unset."""
        if not self.webhook_secret:
            return None
        secret = self.webhook_secret.get_secret_value()
        if secret.startswith(BASE64_SECRET_PREFIX):
            return b64decode(secret.removeprefix(BASE64_SECRET_PREFIX), validate=True)
        return secret.encode()

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        """Raise `ValueError` for an unusable URL or key, without quoting either."""
        if self.webhook_url and not _URL_PATTERN.fullmatch(self.webhook_url.get_secret_value()):
            raise ValueError(
                "webhook_url must be a percent-encoded http:// or https:// URL with no username"
            )
        try:
            is_valid_key = self.signing_key != b""
        except ValueError:
            is_valid_key = False
        if not is_valid_key:
            raise ValueError(f"webhook_secret must have Base64 after {BASE64_SECRET_PREFIX}")
        return self
