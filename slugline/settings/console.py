"""The `[console]` section."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Literal, NamedTuple, Self, cast, get_args

from pydantic import Field, SecretStr, model_validator

from slugline.settings.fields import Names, Section
from slugline.settings.serve import MIN_TOKEN_CHARS

Role = Literal["viewer", "reviewer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""In ascending order: each role may also do what the earlier ones may."""
MAX_USER_CHARS = 200

_TOKEN_ENTRY = re.compile(
    rf"([^:]{{1,{MAX_USER_CHARS}}}):({'|'.join(ROLES)}):([!-~]{{{MIN_TOKEN_CHARS},}})"
)


class Credential(NamedTuple):
    """One entry of `console.tokens`."""

    name: str
    role: Role
    token: SecretStr


class ConsoleSettings(Section):
    """The `[console]` section: the web pages and the control API."""

    host: str = Field(
        default="127.0.0.1",
        description="The address to listen on. `0.0.0.0` and `::` both mean every IPv4 and IPv6 "
        "address. Any address but loopback needs `tokens` or `identity_header`.",
    )
    port: int = Field(
        default=8080, ge=0, le=65535, description="The port. With 0, any free port is used."
    )
    allowed_hosts: Names = Field(
        default=(),
        description="The DNS names by which the console is reached, as a list or joined by "
        "commas. `localhost` and IP addresses are always accepted.",
    )
    tokens: SecretStr | None = Field(
        default=None,
        description="Entries of the form `NAME:ROLE:TOKEN`, separated by commas or line breaks. "
        f"A role is `viewer`, `reviewer` or `admin`, and a token has {MIN_TOKEN_CHARS} ASCII "
        "characters or more. `tokens_file` reads them from a file.",
    )
    identity_header: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9-]+$",
        description="The header in which an authenticating proxy names the user, such as "
        "`X-Forwarded-Email`.",
    )
    trusted_proxies: Names = Field(
        default=(),
        description="The addresses or CIDR ranges from which `identity_header` is accepted.",
    )
    admins: Names = Field(default=(), description="The proxy's users who are admins.")
    reviewers: Names = Field(
        default=(),
        description="The proxy's users who are reviewers, or `*` for all. The others are viewers.",
    )
    sample_fraction: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="The fraction of the review queue that is drawn at random to measure accuracy.",
    )
    send_withdrawals: bool = Field(
        default=False,
        description="Also send a corrected result to the label topics that it no longer belongs "
        "in. Their subscribers must then check its `label`.",
    )
    min_accuracy: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="An alarm is raised while the whole interval of the live accuracy is below it.",
    )

    @property
    def is_authenticated(self) -> bool:
        """Whether requests must identify their user."""
        return self.tokens is not None or self.identity_header is not None

    def parse_credentials(self) -> list[Credential]:
        """Return the entries of `tokens`. Raise `ValueError`, naming no token, if one is bad."""
        if self.tokens is None:
            return []
        credentials = []
        entries = re.split(r"\s*[,\n][,\s]*", self.tokens.get_secret_value().strip(", \r\n"))
        for number, entry in enumerate(entries, start=1):
            match = _TOKEN_ENTRY.fullmatch(entry)
            if not match:
                raise ValueError(
                    f"entry {number} of tokens must be NAME:ROLE:TOKEN, where ROLE is one of "
                    f"{', '.join(ROLES)} and TOKEN has {MIN_TOKEN_CHARS} ASCII characters or more"
                )
            credentials.append(Credential(match[1], cast(Role, match[2]), SecretStr(match[3])))
        if len({credential.token for credential in credentials}) < len(credentials):
            raise ValueError("two entries of tokens have the same token")
        return credentials

    def parse_proxy_networks(self) -> list[IPv4Network | IPv6Network]:
        """Return `trusted_proxies` as networks. Raise `ValueError` if one is invalid."""
        return [ip_network(proxy) for proxy in self.trusted_proxies]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Raise `ValueError` for a combination that is unsafe or that would be ignored."""
        self.parse_credentials()
        if bool(self.identity_header) != bool(self.parse_proxy_networks()):
            raise ValueError("identity_header and trusted_proxies require each other")
        if (self.admins or self.reviewers) and not self.identity_header:
            raise ValueError("admins and reviewers require identity_header")
        return self
