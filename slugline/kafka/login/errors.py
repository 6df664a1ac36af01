"""The error of a login that has no credentials to present."""

from kafka.errors import KafkaConnectionError


class CredentialsError(KafkaConnectionError):  # type: ignore[misc]
    """No token or AWS credentials could be obtained. Its one argument is the cause and the remedy.

    It is a connection error so that kafka-python retries, as an outage of the issuer will pass.
    """
