"""Who may do what, and from which site. No request here reaches Kafka, Redis or the store."""

import threading

import pytest
from starlette.testclient import TestClient

from slugline.errors import SluglineError
from slugline.settings import ConsoleSettings, Settings, load_settings
from slugline.web.console.app import create_app, run_console
from slugline.web.console.console import Console
from tests.support.console import TOKENS, TOKENS_SETTING, VERSION, build_token_headers

PROXY_SETTINGS = {
    "identity_header": "X-Forwarded-Email",
    "trusted_proxies": "192.0.2.0/28",
    "admins": "admin-1@example.org",
    "reviewers": "editor-1@example.org",
}


@pytest.fixture
def create_client(tmp_path):
    def create(peer="127.0.0.1", **console_fields):
        settings = Settings(
            cache_dir=tmp_path, store={"url": str(tmp_path)}, console=console_fields
        )
        app = create_app(Console(settings, threading.Event()))
        return TestClient(app, base_url="http://localhost:8080", client=(peer, 1))

    return create


def list_operations(client):
    """Return the method and a concrete path of each operation in the OpenAPI document."""
    paths = client.get("/api/v1/openapi.json").json()["paths"]
    return [
        (method.upper(), path.format(number=1, job_id="0" * 12))
        for path, methods in paths.items()
        for method in methods
    ]


def test_every_operation_needs_a_valid_token(create_client):
    client = create_client(tokens=TOKENS_SETTING)
    operations = list_operations(client)
    assert ("POST", "/api/v1/promotions") in operations
    for method, path in operations:
        for headers in ({}, {"Authorization": f"Bearer {TOKENS['admin-1']}x"}):
            response = client.request(method, path, headers=headers)
            assert response.status_code == 401, path
            assert response.headers["WWW-Authenticate"] == "Bearer"


def test_a_viewer_changes_nothing_and_a_reviewer_changes_no_model(create_client):
    client = create_client(tokens=TOKENS_SETTING)
    for method, path in list_operations(client):
        if method == "GET" or path.endswith("/classify"):
            continue
        for name in ["viewer-1"] if "/review/" in path else ["viewer-1", "editor-1"]:
            response = client.request(method, path, headers=build_token_headers(name))
            assert response.status_code == 403, (name, path)


@pytest.mark.parametrize(
    ("peer", "names", "expected_role"),
    [
        ("192.0.2.5", ["admin-1@example.org"], "admin"),
        ("::ffff:192.0.2.5", ["editor-1@example.org"], "reviewer"),
        ("192.0.2.5", ["viewer-1@example.org"], "viewer"),
        ("192.0.2.99", ["admin-1@example.org"], None),
        ("192.0.2.5", ["admin-1@example.org", "viewer-1@example.org"], None),
        ("192.0.2.5", [""], None),
    ],
)
def test_only_a_trusted_proxy_names_the_user(create_client, peer, names, expected_role):
    headers = [("X-Forwarded-Email", name) for name in names] + [("X-Forwarded-For", "192.0.2.5")]
    response = create_client(peer, **PROXY_SETTINGS).get("/api/v1/overview", headers=headers)
    expected_user = expected_role and {"name": names[0], "role": expected_role}
    assert response.json().get("user") == expected_user


def test_an_unlisted_host_name_reaches_only_the_probe_and_the_metrics(create_client):
    client = create_client(allowed_hosts="News.example.org")
    for host in ("localhost:1", "127.0.0.1", "[::1]:8080", "news.example.org:443"):
        assert client.get("/api/v1/overview", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "[", ""):
        statuses = [
            client.get(path, headers={"Host": host}).status_code
            for path in ("/", "/api/v1/overview", "/healthz", "/metrics")
        ]
        assert statuses == [403, 403, 200, 200], host


def test_another_origin_changes_nothing(create_client):
    client = create_client()

    def post_invalid_promotion(headers):
        return client.post("/api/v1/promotions", json={}, headers=headers).status_code

    for origin in ("http://other.example", "http://localhost:9", "null"):
        assert post_invalid_promotion({"Origin": origin}) == 403
    assert post_invalid_promotion({"Sec-Fetch-Site": "same-site"}) == 403
    for headers in ({}, {"Origin": "http://localhost:8080"}, {"Sec-Fetch-Site": "same-origin"}):
        assert post_invalid_promotion(headers) == 422


def test_pages_and_errors_have_a_strict_content_security_policy(create_client):
    client = create_client(tokens=TOKENS_SETTING)
    for path in ("/", "/scripts/main.js", "/api/v1/overview", "/missing"):
        policy = client.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize(
    "body",
    [
        '{"version": "/tmp"}',
        f'{{"version": "{VERSION}", "forced": true}}',
        f'{{"version": "{VERSION}", "reason": "\\ud800"}}',
        f'{{"version": "{VERSION}", "wait_seconds": NaN}}',
        '{"\\ud800": 1}',
        "{",
    ],
)
def test_an_invalid_request_gets_a_message(create_client, body):
    headers = {"Content-Type": "application/json"}
    response = create_client().post("/api/v1/promotions", content=body, headers=headers)
    assert response.status_code == 422
    assert "body" in response.json()["error"]


def test_without_authentication_it_listens_only_on_loopback():
    settings = Settings(console=ConsoleSettings(host="0.0.0.0", port=0))
    with pytest.raises(SluglineError, match=r"console\.tokens"):
        run_console(settings, threading.Event())


def test_tokens_are_read_from_a_file_and_never_shown(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(
        f"李 明:reviewer:{TOKENS['editor-1']}\r\n\r\nci:admin:{TOKENS['admin-1']}\r\n".encode()
    )
    settings = load_settings(flags={"console.tokens_file": str(path)})
    credentials = settings.console.parse_credentials()
    assert [credential[:2] for credential in credentials] == [
        ("李 明", "reviewer"),
        ("ci", "admin"),
    ]
    assert TOKENS["admin-1"] not in repr((settings, credentials))


@pytest.mark.parametrize(
    "flags",
    [
        {"console.tokens": f"admin-1:owner:{TOKENS['admin-1']}"},
        {"console.tokens": "admin-1:admin:short"},
        {"console.tokens": ""},
        {"console.tokens": f"ci:admin:{TOKENS['admin-1']},other:viewer:{TOKENS['admin-1']}"},
        {"console.identity_header": "X-User"},
        {"console.identity_header": "X-User", "console.trusted_proxies": "proxy"},
        {"console.admins": "admin-1"},
    ],
)
def test_unsafe_access_settings_are_refused(flags):
    with pytest.raises(SluglineError, match="console") as error:
        load_settings(flags=flags)
    assert TOKENS["admin-1"] not in str(error.value)
