"""The `[llm]` section."""

import re
from hashlib import sha256
from typing import Self

from pydantic import Field, SecretStr, model_validator

from slugline.settings.fields import Section

_URL_PATTERN = re.compile(r"https?://[\w.\-:\[\]]+(/[\w.\-~%@:/]*)?", re.ASCII)
_KEY_PATTERN = re.compile(r"[!-~]+")


class LlmSettings(Section):
    """The `[llm]` section: the optional teacher of `train --taxonomy` and `submit --taxonomy`."""

    url: str | None = Field(
        default=None,
        description="The base URL of an OpenAI-compatible API, which usually ends in `/v1`. If it "
        "is unset, no headline is sent to an LLM.",
    )
    model: str | None = Field(default=None, description="The name of the model at `url`.")
    api_key: SecretStr | None = Field(
        default=None, description="The bearer token for `url`. `api_key_file` reads it from a file."
    )
    budget: int = Field(
        default=1000,
        ge=0,
        description="The most rows that the LLM labels for one training. With 0, it is not used.",
    )
    requests_per_minute: float = Field(
        default=300, gt=0, description="The highest rate of requests, including retries."
    )
    concurrency: int = Field(
        default=4, ge=1, le=64, description="The most requests that are in flight at once."
    )
    timeout_seconds: float = Field(
        default=60, gt=0, description="How long a request waits for its response."
    )
    max_attempts: int = Field(
        default=8, ge=1, description="How many times a request is sent before the training fails."
    )

    @property
    def completions_url(self) -> str:
        """The URL that requests are sent to."""
        base_url = (self.url or "").rstrip("/").removesuffix("/chat/completions")
        return f"{base_url}/chat/completions"

    @property
    def url_sha256(self) -> str:
        """The hash by which a job and the cache name the endpoint."""
        return sha256(self.completions_url.encode()).hexdigest()

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        """Raise `ValueError` for an unusable URL or key, without quoting either."""
        if self.url is not None and not _URL_PATTERN.fullmatch(self.url):
            raise ValueError("url must be an http:// or https:// URL with no username or query")
        if self.url and not self.model:
            raise ValueError("model must be set if url is")
        if self.api_key and not _KEY_PATTERN.fullmatch(self.api_key.get_secret_value()):
            raise ValueError("api_key must be printable ASCII with no spaces")
        return self
