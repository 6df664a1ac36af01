import pytest

from slugline.errors import SluglineError
from slugline.settings import load_settings


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    text = '[kafka]\ngroup = "file"\ninput_topic = "file"\noutput_topic = "file"'
    (tmp_path / "slugline.toml").write_text(text, encoding="utf-8-sig")
    monkeypatch.setenv("SLUGLINE_KAFKA__GROUP", "env")
    monkeypatch.setenv("SLUGLINE_KAFKA__INPUT_TOPIC", "env")
    kafka = load_settings(flags={"kafka.group": "flag", "kafka.input_topic": None}).kafka
    assert (kafka.group, kafka.input_topic, kafka.output_topic) == ("flag", "env", "file")


@pytest.mark.parametrize("name", ["SLUGLINE_KAFKA__GRUOP", "SLUGLINE_KAFAK__GROUP"])
def test_an_unknown_variable_is_an_error(name, monkeypatch):
    monkeypatch.setenv(name, "x")
    with pytest.raises(SluglineError, match=r"(gruop|kafak): unknown key"):
        load_settings()


def test_an_unknown_key_in_the_file_is_an_error(tmp_path):
    (tmp_path / "slugline.toml").write_text("[worker]\nlable_topics = true")
    with pytest.raises(SluglineError, match=r"worker\.lable_topics: unknown key"):
        load_settings()


def test_the_variables_that_kubernetes_adds_are_ignored(monkeypatch):
    monkeypatch.setenv("SLUGLINE_WORKER_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("SLUGLINE_SERVICE_HOST", "127.0.0.1")
    assert load_settings().worker.http_port == 0


def test_an_error_does_not_repeat_the_value(monkeypatch):
    monkeypatch.setenv("SLUGLINE_REDIS__ULR", "redis://:hunter2@127.0.0.1")
    with pytest.raises(SluglineError) as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bootstrap_servers", "kafka:"),
        ("bootstrap_servers", "a:1/"),
        ("output_topic", "news.headlines"),
    ],
)
def test_kafka_settings_that_cannot_work_are_refused(key, value):
    with pytest.raises(SluglineError, match="Bad setting: kafka"):
        load_settings(flags={f"kafka.{key}": value})


def test_a_secret_is_read_from_a_file_and_never_displayed(tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("made up\r\n")
    (tmp_path / "s.toml").write_text('[kafka]\nusername = "u"\npassword = "older"')
    monkeypatch.setenv("SLUGLINE_KAFKA__PASSWORD_FILE", str(tmp_path / "secret"))
    settings = load_settings(tmp_path / "s.toml")
    assert (settings.kafka.password.get_secret_value(), settings.kafka.protocol) == (
        "made up",
        "SASL_SSL",
    )
    assert "made up" not in repr(settings) + settings.model_dump_json()
    monkeypatch.setenv("SLUGLINE_KAFKA__PASSWORD_FILE", "made up")
    with pytest.raises(SluglineError, match="password_file") as caught:
        load_settings(tmp_path / "s.toml")
    assert "made up" not in str(caught.value)


@pytest.mark.parametrize(
    "flags",
    [
        {"kafka.password": "x"},
        {"kafka.security_protocol": "SASL_SSL"},
        {"kafka.security_protocol": "PLAINTEXT", "kafka.ca_file": __file__},
        {"redis.ca_file": __file__},
        {"redis.url": "redis://:made@up/too@127.0.0.1:1/0"},
    ],
)
def test_security_settings_that_would_be_ignored_are_refused(flags):
    with pytest.raises(SluglineError, match="Bad setting"):
        load_settings(None, flags)


def test_client_settings_from_the_environment_get_their_types(monkeypatch):
    for key, value in {"FETCH_MIN_BYTES": "10", "CHECK_CRCS": "false", "CLIENT_RACK": "a1"}.items():
        monkeypatch.setenv(f"SLUGLINE_KAFKA__CLIENT__{key}", value)
    assert load_settings().kafka.client == {
        "fetch_min_bytes": 10,
        "check_crcs": False,
        "client_rack": "a1",
    }


def test_environment_values_are_not_parsed_as_json(monkeypatch):
    monkeypatch.setenv("SLUGLINE_WORKER__CARRY_FIELDS", "source, meta.lang")
    monkeypatch.setenv("SLUGLINE_REDIS__PASSWORD", '{"1": null}')
    monkeypatch.setenv("SLUGLINE_DEPLOYMENT", "2027")
    monkeypatch.setenv("SLUGLINE_WORKER__THREADS", "")
    settings = load_settings()
    assert settings.worker.carry_fields == ("source", "meta.lang")
    assert settings.redis.password.get_secret_value() == '{"1": null}'
    assert (settings.deployment, settings.worker.threads) == ("2027", None)
