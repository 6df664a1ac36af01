"""Logging in to Amazon MSK with the AWS SDK's credentials.

kafka-python's own mechanism ignores `AWS_REGION`, and looks the credentials up again for each
connection. Importing this module replaces it.
"""

import os
import re
from functools import cache
from typing import Any

from kafka.net.sasl import register_sasl_mechanism
from kafka.net.sasl.msk import AwsMskIamClient, SaslMechanismAwsMskIam

from slugline.errors import SluglineError, describe_error
from slugline.kafka.login.errors import CredentialsError
from slugline.settings import KafkaSettings

try:
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    from botocore.session import Session  # type: ignore[import-untyped]
except ImportError:
    raise SluglineError("AWS_MSK_IAM needs botocore. Install slugline[msk].") from None

_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class IamSigner:
    """Signs logins for the cluster of `settings`. Any thread may use it.

    The constructor and `sign_login` block if the SDK must fetch or renew the credentials, and raise
    `CredentialsError` if it cannot.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        _read_credentials()
        self._region = find_region(settings)

    def sign_login(self, host: str) -> bytes:
        """Return the SASL message that logs in to the broker at `host`."""
        keys = _read_credentials()
        client = AwsMskIamClient(host, keys.access_key, keys.secret_key, self._region, keys.token)
        return bytes(client.first_message())


class _IamMechanism(SaslMechanismAwsMskIam):  # type: ignore[misc]
    """The library's mechanism, with the `IamSigner` of the client."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        # This is the only option by which the library passes an object to a mechanism.
        self._signer: IamSigner | None = config.get("sasl_oauth_token_provider")

    def auth_bytes(self) -> bytes:
        """Return the signed login. A client that Slugline did not create has no signer."""
        return self._signer.sign_login(self.host) if self._signer else bytes(super().auth_bytes())


register_sasl_mechanism("AWS_MSK_IAM", _IamMechanism, overwrite=True)


def find_region(settings: KafkaSettings) -> str:
    """Return the cluster's region, as `kafka.aws_region` describes, or raise `SluglineError`."""
    host_match = _MSK_HOST.search(settings.bootstrap_servers)
    region = (
        settings.aws_region
        or (host_match and host_match[1])
        or os.environ.get("AWS_REGION")
        or _get_session().get_config_variable("region")
    )
    if not region:
        raise SluglineError("AWS_MSK_IAM needs the cluster's region. Set kafka.aws_region.")
    return str(region)


@cache
def _get_session() -> Any:
    """Return the process's one session, which caches the credentials and renews them."""
    return Session()


def _read_credentials() -> Any:
    """Return the current access key, secret key and session token."""
    try:
        if credentials := _get_session().get_credentials():
            return credentials.get_frozen_credentials()
        cause = "none were found"
    except (BotoCoreError, ClientError, OSError, RuntimeError) as error:
        cause = describe_error(error)
    raise CredentialsError(
        f"AWS_MSK_IAM has no AWS credentials ({cause}). Give the process an IAM role or a profile."
    )
