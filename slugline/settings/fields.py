"""The types and base classes that the sections of the settings share."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FilePath


def _split_names(value: Any) -> Any:
    """Split a comma-separated string into a list. Return any other `value` unchanged."""
    return re.findall(r"[^,\s]+", value) if isinstance(value, str) else value


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=140)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
Device = Literal["auto", "cpu", "cuda"]


class Section(BaseModel):
    """An immutable group of settings in which an unknown key is an error."""

    # A rejected value may be a secret, or a whole section that has one.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class TlsSection(Section):
    """A section for a server that may be reached over TLS."""

    ca_file: FilePath | None = Field(
        default=None,
        description="The PEM file of CAs to trust. If it is unset, the system's CAs are used.",
    )
    cert_file: FilePath | None = Field(
        default=None, description="The PEM file of the client certificate."
    )
    key_file: FilePath | None = Field(
        default=None,
        description="The client certificate's private key, if `cert_file` does not contain it.",
    )
