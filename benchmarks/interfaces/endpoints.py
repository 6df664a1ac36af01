"""Timing each HTTP endpoint of `serve` and of the console, over one open connection."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx2

from benchmarks.bench import ROUND_COUNT
from benchmarks.interfaces.scenario import Scenario
from slugline.web.console.app import API_PREFIX
from tests.support.deployment import wait_until

CONSOLE_PATHS = (
    "overview",
    "results",
    "results?text=absent&count=500",
    "labels",
    "status",
    "versions",
    "history",
    "release",
    "rollback-target",
    "corrections",
    "jobs",
    "review/decisions",
)


class EndpointTimer:
    """Sends requests to one service, and records their durations in the scenario."""

    def __init__(self, scenario: Scenario, service_name: str, client: httpx2.Client) -> None:
        self._scenario = scenario
        self._service_name = service_name
        self.client = client

    def time_request(self, method: str, path: str, name: str = "", **options: Any) -> Any:
        """Send a request that must succeed, and return its response. `name` replaces `path`."""
        full_path = path if path.startswith("/") else f"{API_PREFIX}/{path}"
        with self._scenario.record_duration(f"{self._service_name}: {method} {name or path}"):
            response = self.client.request(method, full_path, **options)
        assert response.is_success, response.text
        return response


@contextmanager
def open_service(scenario: Scenario, name: str, probe_path: str) -> Iterator[EndpointTimer]:
    """Start the command `name`, and yield its timer once `probe_path` answers."""
    with scenario.record_duration(f"{name}, until ready"):
        service = scenario.deployment.start_service(name, "--port", "0")
        client = httpx2.Client(
            base_url=f"http://127.0.0.1:{service.port}", timeout=600, trust_env=False, verify=False
        )
        wait_until(lambda: client.get(probe_path).is_success)
    with closing(client):
        yield EndpointTimer(scenario, name, client)
    service.terminate_and_wait()


def time_serve_endpoints(scenario: Scenario) -> None:
    """Time `serve`, with as many of the rare rows as a request may hold."""
    limit = scenario.deployment.settings.serve.max_request_headlines
    headlines = [{"title": row.text} for row in scenario.rare_rows[:limit]]
    with open_service(scenario, "serve", "/readyz") as timer:
        for _ in range(ROUND_COUNT):
            timer.time_request("POST", "/classify", json=headlines)
            for path in ("/healthz", "/readyz", "/metrics", "/openapi.json"):
                timer.time_request("GET", path)


def time_console_endpoints(scenario: Scenario) -> None:
    """Time the console's routes for watching, reviewing and changing models."""
    with open_service(scenario, "console", "/healthz") as timer:
        time_request = timer.time_request
        wait_until(lambda: timer.client.get(f"{API_PREFIX}/results").json())
        for _ in range(ROUND_COUNT):
            for path in (*CONSOLE_PATHS, "/metrics"):
                time_request("GET", path)
            time_request("POST", "classify", json={"title": scenario.rows[0].text})
            _time_review(timer)
            suspect_rows = scenario.get_path("errors.csv").read_bytes()
            time_request("PUT", "review/suspect-rows", content=suspect_rows)
            candidate = {"version": scenario.versions[0]}
            time_request("POST", "comparisons", json=candidate)
            time_request("POST", "promotions", json=candidate | {"force": True})
            time_request("POST", "rollbacks", json={})
        job_id = time_request("POST", "retrainings", json={}).json()["id"]
        time_request("GET", f"jobs/{job_id}", "jobs/ID")
        time_request("POST", f"jobs/{job_id}/cancel", "jobs/ID/cancel")


def _time_review(timer: EndpointTimer) -> None:
    """Claim a story, overrule its label, and undo that."""
    claims = timer.time_request("POST", "review/claims", json={"session": "benchmark"}).json()
    item = claims["new"][0]["item"]
    decision = {"item": item, "labels": [item["alternatives"][0]["label"]]}
    number = timer.time_request("POST", "review/decisions", json=decision).json()["number"]
    timer.time_request("DELETE", f"review/decisions/{number}", "review/decisions/NUMBER")
