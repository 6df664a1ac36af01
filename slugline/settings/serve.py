"""The `[serve]` section."""

from pydantic import Field, SecretStr

from slugline.settings.fields import Section

MIN_TOKEN_CHARS = 16


class ServeSettings(Section):
    """The `[serve]` section: HTTP classification. Its model and fields are set in `[worker]`."""

    host: str = Field(
        default="127.0.0.1",
        description="The address to listen on. `0.0.0.0` and `::` both mean every IPv4 and IPv6 "
        "address. Any address but loopback needs `token`.",
    )
    port: int = Field(
        default=8000, ge=0, le=65535, description="The port. With 0, any free port is used."
    )
    token: SecretStr | None = Field(
        default=None,
        min_length=MIN_TOKEN_CHARS,
        description=f"The bearer token that `/classify` requires, of {MIN_TOKEN_CHARS} characters "
        "or more.",
    )
    max_request_bytes: int = Field(
        default=4 * 1024 * 1024, ge=1, description="The size limit of a request's body."
    )
    max_request_headlines: int = Field(
        default=1000, ge=1, description="The limit on the number of headlines in one request."
    )
    max_queued_headlines: int = Field(
        default=10_000,
        ge=1,
        description="The number of headlines that may wait for the model. A request that would "
        "exceed it is answered with 429.",
    )
