"""The SASL mechanisms whose credentials expire: OAuth tokens, and AWS IAM signatures."""

from typing import Any

from slugline.kafka.login.errors import CredentialsError
from slugline.settings import KafkaSettings

__all__ = ["CredentialsError", "build_sasl_options"]


def build_sasl_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return kafka-python's SASL options for `settings`, or none if it has no login.

    For OAuth and IAM it first obtains the credentials, which may block, because a client that
    lacks them reports only a timeout. It raises `CredentialsError` if that fails.
    """
    if not settings.protocol.startswith("SASL"):
        return {}
    options: dict[str, Any] = {"sasl_mechanism": settings.sasl_mechanism}
    if settings.sasl_mechanism == "OAUTHBEARER":
        from slugline.kafka.login.oauth import get_token_provider

        provider = get_token_provider(settings)
        provider.token()
        return options | {"sasl_oauth_token_provider": provider}
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        from slugline.kafka.login.msk_iam import IamSigner

        return options | {"sasl_oauth_token_provider": IamSigner(settings)}
    assert settings.password
    password = settings.password.get_secret_value()
    return options | {"sasl_plain_username": settings.username, "sasl_plain_password": password}
