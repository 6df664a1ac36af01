import pytest

from tests.registry.conftest import redis_server, settings  # noqa: F401 - fixtures
from tests.support.webhooks import WebhookReceiver


@pytest.fixture
def receiver():
    with WebhookReceiver() as webhook_receiver:
        yield webhook_receiver
