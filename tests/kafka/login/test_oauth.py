import time
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from slugline.kafka.login import CredentialsError, oauth
from slugline.settings import KafkaSettings
from tests.support.managed_kafka import TokenServer, run_server

SECRET = "made up+7f3a/é"
LOGIN = {"sasl_mechanism": "OAUTHBEARER", "username": "worker", "password": SECRET}


@pytest.fixture
def server():
    with run_server(TokenServer("worker", SECRET, lifetime_seconds=100)) as token_server:
        yield token_server


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


def get_provider(server, **values):
    return oauth.get_token_provider(KafkaSettings(**LOGIN | values, oauth_token_url=server.url))


def test_clients_share_a_token_until_half_of_its_lifetime(server, clock):
    first_token = get_provider(server, oauth_scope="a b").token()
    clock.now += 49
    assert get_provider(server, oauth_scope="a b").token() == first_token
    clock.now += 2
    assert get_provider(server, oauth_scope="a b").token() != first_token
    assert server.forms == [{"grant_type": ["client_credentials"], "scope": ["a b"]}] * 2


def test_an_outage_is_an_error_only_once_the_token_has_expired(server, clock):
    provider = get_provider(server)
    token = provider.token()
    server.is_down = True
    clock.now += 99
    assert provider.token() == token
    clock.now += 2
    with pytest.raises(CredentialsError, match="HTTP 503"):
        provider.token()
    server.is_down = False
    clock.now += 2
    assert provider.token() != token


def test_a_refusal_gives_its_code_and_no_secret(server):
    with pytest.raises(CredentialsError, match="HTTP 401, invalid_client") as raised:
        get_provider(server, password="hunter2").token()
    assert "hunter2" not in str(raised.value)


def test_extensions_keep_their_case(server):
    provider = get_provider(server, oauth_extensions="logicalCluster=lkc-1,identityPoolId=a=b")
    assert provider.extensions() == {"logicalCluster": "lkc-1", "identityPoolId": "a=b"}


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        (LOGIN, "requires oauth_token_url"),
        (LOGIN | {"oauth_token_url": "http://login.test/token"}, "must be https"),
        ({"oauth_scope": "kafka"}, "require sasl_mechanism OAUTHBEARER"),
    ],
)
def test_incomplete_or_unsafe_settings_are_rejected(values, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        KafkaSettings(**values)
