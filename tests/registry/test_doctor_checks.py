"""`doctor` fails on each Redis and store on which a service would fail, and leaves nothing."""

from unittest.mock import Mock

import pytest

from slugline.errors import ServiceUnavailableError
from slugline.operations import doctor
from slugline.registry.store import Store
from slugline.settings import load_settings


@pytest.fixture
def run_check(settings, monkeypatch):
    def run(subject):
        with monkeypatch.context() as patch:
            patch.setattr(doctor, "CHECKS", {subject: doctor.CHECKS[subject]})
            *_, finding = doctor.run_checks(load_settings())
        return finding.fault or ("warning" if finding.is_warning else None)

    return run


NEEDED_COMMANDS = ["@scripting", "publish", "subscribe", "setex", "psetex", "sadd", "srem", "mget"]
NEEDED_COMMANDS += ["del", "scan", "xrange", "xdel", "zadd", "zrem", "zrangebyscore", "expire"]


@pytest.mark.parametrize(
    ("denied", "expected_fault"),
    [
        ("-@dangerous", None),
        ("-cluster", None),
        ("resetchannels", "rights"),
        *((f"-{command}", "rights") for command in NEEDED_COMMANDS),
    ],
)
def test_an_acl_must_allow_what_the_services_run(
    run_check, settings, redis_client, monkeypatch, denied, expected_fault
):
    name = settings.deployment
    rules = ["on", ">secret", f"~slugline:{name}:*", f"&slugline:{name}:*", "+@all", denied]
    redis_client.execute_command("ACL", "SETUSER", name, *rules)
    monkeypatch.setenv("SLUGLINE_REDIS__USERNAME", name)
    monkeypatch.setenv("SLUGLINE_REDIS__PASSWORD", "secret")
    monkeypatch.setenv("SLUGLINE_NOTIFICATIONS__WEBHOOK_URL", "http://127.0.0.1:1/unused")
    monkeypatch.setenv("SLUGLINE_NOTIFICATIONS__WEBHOOK_SECRET", "unused" * 6)
    assert run_check("redis") == expected_fault
    assert redis_client.keys(f"*{name}*") == []


def test_eviction_is_a_warning_and_a_fault_if_redis_holds_jobs(run_check, settings, redis_client):
    redis_client.config_set("maxmemory-policy", "allkeys-lru")
    try:
        assert run_check("redis") == "warning"
        redis_client.xadd(f"slugline:{settings.deployment}:jobs", {"job": ""})
        assert run_check("redis") == "settings"
    finally:
        redis_client.config_set("maxmemory-policy", "noeviction")


def test_a_working_store_is_left_as_it_was(run_check, tmp_path):
    assert run_check("store") is None
    assert not (tmp_path / "store").exists()
    (tmp_path / "store").mkdir()
    assert run_check("store") is None
    assert list((tmp_path / "store").iterdir()) == []


@pytest.mark.parametrize(
    ("method", "replacement"),
    [
        ("create_file", Mock(return_value=True)),
        ("list_files", Mock(return_value={})),
        ("remove_file", Mock(side_effect=ServiceUnavailableError)),
        ("touch_file", Mock(side_effect=ServiceUnavailableError)),
    ],
)
def test_a_store_must_support_each_operation(run_check, monkeypatch, method, replacement):
    monkeypatch.setattr(Store, method, replacement)
    assert run_check("store") == "store"


def test_a_read_only_store_with_a_release_is_a_warning(
    run_check, registry, ngram_model, monkeypatch
):
    version = registry.store.publish_checkpoint(ngram_model).version
    registry.release_log.append_promotion(version, "0" * 64, after=None, by="test")
    monkeypatch.setattr(Store, "touch_file", Mock(side_effect=ServiceUnavailableError))
    assert run_check("store") == "warning"
