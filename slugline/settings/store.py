"""The `[store]` section."""

import platformdirs
from pydantic import Field

from slugline.settings.fields import Section


class StoreSettings(Section):
    """The `[store]` section: where checkpoints and the release log are kept."""

    url: str = Field(
        default_factory=lambda: str(platformdirs.user_data_path("slugline") / "store"),
        description="A directory or an `s3://` URL. The default is `store` in the user's data "
        "directory, and the flag is `--store-url`.",
    )
