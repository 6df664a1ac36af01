"""A real Prometheus, with Compose's configuration, scrapes real workers."""

import json
import re

import yaml

from tests.support.deployment import wait_until
from tests.support.news import make_headlines


def test_every_query_of_the_dashboard_and_the_alerts_finds_data(
    deploy_directory, alerts, deployment, ngram_model, start_prometheus
):
    deployment.promote_checkpoint(ngram_model)
    workers = {
        "alone": deployment.start_service("worker"),
        "supervised": deployment.start_service(
            "worker", "--processes", "2", kafka__group="supervised"
        ),
    }
    config = yaml.safe_load((deploy_directory / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(deploy_directory / "chart" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"] = config["scrape_configs"][:1]
    del job["dns_sd_configs"]
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{worker.port}"], "labels": {"kind": kind}}
        for kind, worker in workers.items()
    ]
    prometheus = start_prometheus(config)

    panels = json.loads((deploy_directory / "chart/dashboard.json").read_text())["panels"]
    queries = {
        target["expr"].replace("$job", job["job_name"]).replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    }
    # A healthy worker gives an alert's whole expression nothing to return.
    pattern = r'\w+{job="slugline".*?}'  # test_compose.py covers the other services' metrics
    queries |= {item for alert in alerts for item in re.findall(pattern, alert["expr"])}
    queries = {query.replace("{", f'{{kind="{kind}",') for query in queries for kind in workers}

    def has_data(query):
        matches = prometheus.run_query(query)
        grouping = re.match(r"\w+ by \((.*?)\)", query)
        labels = set(grouping[1].split(", ")) if grouping else set()
        return matches and all(
            item["value"][1] != "NaN" and labels <= set(item["metric"]) for item in matches
        )

    wait_until(lambda: len(prometheus.run_query("slugline_ready == 1")) == len(workers))
    for _ in range(2):  # a rate needs a counter that grows between two scrapes
        deployment.send_headlines(make_headlines(300))
        total = f"sum(slugline_results_total) >= {deployment.sent_count * len(workers)}"
        wait_until(lambda total=total: prometheus.run_query(total))
    assert sorted(query for query in queries if not has_data(query)) == []

    def fetch_rules():
        return prometheus.request_api("rules")["groups"][0]["rules"]

    wait_until(
        lambda: {(rule["health"], rule["state"]) for rule in fetch_rules()} <= {("ok", "inactive")},
        10,
    )
    assert len(fetch_rules()) == len(alerts)
