import json
import re

import kubernetes_validate
import pytest
import yaml

from slugline.settings import Settings
from slugline_worker.worker_process import SHUTDOWN_MARGIN_SECONDS
from tests.support.chart import CA, OAUTH_SETTINGS, PASSWORD, get_pod, get_pods
from tests.support.deployment import http_get

SERVER_VALUES = {
    "serve": {"enabled": True},
    "console": {"enabled": True},
    "secrets": {
        "serve": {"token_file": {"name": "bearer-tokens", "key": "serve"}},
        "console": {"tokens": {"name": "bearer-tokens", "key": "console"}},
    },
}
CUSTOM_KINDS = {"ScaledObject", "TriggerAuthentication", "PodMonitor", "PrometheusRule"}


@pytest.fixture(scope="module")
def documented_values(deploy_directory):
    (example,) = re.findall(
        r"```yaml\n(.*?)```",
        (deploy_directory.parent / "docs/operations/deploying.md").read_text(),
        re.DOTALL,
    )
    return {"storeClaim": ""} | yaml.safe_load(example)


def test_the_product_takes_each_pods_command_and_settings(
    run_helm, render, documented_values, load_pod_settings, parse_command
):
    for values in (SERVER_VALUES, documented_values):
        run_helm("lint", "--strict", values=values)
        for pod in get_pods(render(**values)):
            parse_command(*pod["containers"][0]["args"])
            load_pod_settings(pod)


def test_the_settings_that_the_chart_repeats_are_the_products_defaults(render, load_pod_settings):
    settings, default = load_pod_settings(get_pod(render())), Settings()
    assert settings.kafka == default.kafka.model_copy(update={"bootstrap_servers": "kafka:9092"})
    assert settings.worker.grace_seconds == default.worker.grace_seconds


def test_settings_of_every_type_arrive_unchanged(render, load_pod_settings):
    worker = {"exactly_once": True, "max_loss": 0, "carry_fields": ["a", "b.c"], "threads": None}
    worker["labels"] = {"体育 A": {"min_confidence": 0.8, "topic": "desk.sports"}}
    client = {"fetch_max_bytes": 50_000_000, "client_id": "desk: one"}
    values = {"deployment": "2027", "worker": worker, "kafka": {"client": client}}
    settings = load_pod_settings(get_pod(render(settings=values)))
    assert settings.worker.model_dump(mode="json", include=set(worker)) == worker
    assert (settings.deployment, settings.kafka.client) == ("2027", client)


def test_every_pod_is_confined_and_can_write_to_its_cache_and_the_store(
    render, load_pod_settings, dockerfile
):
    home = re.search(r"ENV HOME=(.*)", dockerfile)[1]
    for pod in get_pods(render()):
        (container,) = pod["containers"]
        assert pod["enableServiceLinks"] is False
        assert pod["securityContext"]["runAsNonRoot"]
        assert f":{pod['securityContext']['fsGroup']}\n" in dockerfile
        assert container["securityContext"]["readOnlyRootFilesystem"]
        writable = {mount["mountPath"] for mount in container["volumeMounts"]}
        assert writable == {home, "/tmp", load_pod_settings(pod).store.url}


def test_secrets_reach_every_pod_by_reference(render, load_pod_settings):
    secrets = {"kafka": {"password_file": PASSWORD, "ca_file": CA}, "redis": {"password": PASSWORD}}
    objects = render(settings={"kafka": {"username": "desk"}}, secrets=secrets)
    assert "Secret" not in {item["kind"] for item in objects.values()}
    for settings in map(load_pod_settings, get_pods(objects)):
        assert settings.kafka.password.get_secret_value() == "login/password"
        assert settings.redis.password.get_secret_value() == "login/password"
        assert settings.kafka.ca_file.read_text() == "authority/ca.crt"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"settings": {"kafka": {"password": "plain"}}}, "Put it in a Secret"),
        ({"settings": {"redis": {"url": "redis://:plain@redis"}}}, "Put it in a Secret"),
        ({"settings": {"redis": {"url": "valkeys://:plain@redis"}}}, "Put it in a Secret"),
        ({"settings": {"serve": {"token": "plain"}}, **SERVER_VALUES}, "Put it in a Secret"),
        ({"settings": {"notifications": {"webhook_url": "https://a/b"}}}, "Put it in a Secret"),
        ({"settings": {"llm": {"api_key": "key"}}}, "Put it in a Secret"),
        ({"serve": {"enabled": True}}, "Set secrets.serve.token"),
        ({"console": {"enabled": True}}, "Set secrets.console.tokens"),
        ({"settings": {"kafka": {"api_version": 3.0}}}, "Quote settings.kafka.api_version"),
        (
            {
                "settings": {"kafka": {"input_pattern": "wire.*"}},
                "autoscaling": {"enabled": True, "minReplicas": 0},
            },
            "minReplicas must be at least 1",
        ),
        (
            {
                "settings": {"kafka": {"sasl_mechanism": "AWS_MSK_IAM"}},
                "autoscaling": {"enabled": True},
            },
            "aws_region",
        ),
        ({"settings": {"kafka": {"bootstrap_servers": ""}}}, "Set settings.kafka"),
        ({"settings": {"redis": {"url": ""}}}, "Set settings.redis.url"),
        ({"storeClaim": "", "settings": {"store": {"url": "/models"}}}, "must share a store"),
        ({"settings": {"store": {"url": "/models"}}}, "not both"),
    ],
)
def test_values_that_cannot_work_or_hold_a_password_are_refused(run_helm, values, message):
    assert message in run_helm("template", "news", values=values, expect_success=False)


def test_a_worker_with_no_version_is_kept_alive_and_not_ready(
    render, deployment, load_pod_settings
):
    pod = get_pod(render(settings={"worker": {"http_port": 8000}}))
    (container,) = pod["containers"]
    (port,) = container["ports"]
    assert port["containerPort"] == load_pod_settings(pod).worker.http_port == 8000
    worker = deployment.start_service(*container["args"])
    for probe, status in {"startupProbe": 200, "livenessProbe": 200, "readinessProbe": 503}.items():
        assert container[probe]["httpGet"]["port"] == port["name"]
        assert http_get(worker.port, container[probe]["httpGet"]["path"])[0] == status


@pytest.mark.parametrize("grace", [15, 90.5])
def test_a_pod_outlasts_its_workers_grace_period(render, grace):
    pod = get_pod(render(settings={"worker": {"grace_seconds": grace}}))
    assert pod["terminationGracePeriodSeconds"] > grace + SHUTDOWN_MARGIN_SECONDS


def test_the_disruption_budget_and_the_scrape_select_only_workers(render):
    objects = render(monitoring={"enabled": True})
    labels = {
        name: item["spec"]["template"]["metadata"]["labels"].items()
        for name, item in objects.items()
        if "template" in item["spec"]
    }
    for name in ("PodDisruptionBudget/news-worker", "PodMonitor/news-worker"):
        selector = objects[name]["spec"]["selector"]["matchLabels"].items()
        assert [item for item in labels if selector <= labels[item]] == ["Deployment/news-worker"]


def test_only_a_pod_with_gpus_asks_for_them_and_for_cuda(render, parse_command):
    worker, *others = (pod["containers"][0] for pod in get_pods(render(worker={"gpus": 2})))
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert worker["image"].endswith("-cuda")
    assert parse_command(*worker["args"])["device"] == "cuda"
    assert not re.search("cuda|nvidia", json.dumps(others))


def test_a_gpu_pod_gets_cores_memory_shared_memory_and_its_runtime(render):
    trainer = {"gpus": 1, "resources": {"limits": {"cpu": None, "memory": "12Gi"}}}
    objects = render(worker={"gpus": 2, "runtimeClassName": "nvidia"}, trainer=trainer)
    worker, trainer = get_pod(objects), get_pod(objects, "Deployment/news-trainer")
    assert worker["runtimeClassName"] == "nvidia"
    assert worker["containers"][0]["resources"] == {
        "requests": {"cpu": 4, "ephemeral-storage": "4Gi"},
        "limits": {"cpu": 8, "memory": "16Gi", "nvidia.com/gpu": 2},
    }
    resources = trainer["containers"][0]["resources"]
    assert resources["limits"] == {"memory": "12Gi", "nvidia.com/gpu": 1}
    assert resources["requests"]["ephemeral-storage"] == "10Gi"
    assert {"name": "shm", "mountPath": "/dev/shm"} in trainer["containers"][0]["volumeMounts"]


def test_each_http_server_is_reachable_and_alone_has_its_tokens(render, load_pod_settings):
    objects = render(settings={"console": {"allowed_hosts": ["news.example.com"]}}, **SERVER_VALUES)
    for pod in get_pods(objects):
        (container,) = pod["containers"]
        name, settings = container["name"], load_pod_settings(pod)
        assert bool(settings.serve.token) == (name == "serve")
        assert bool(settings.console.tokens) == (name == "console")
        if name in ("serve", "console"):
            section, service = getattr(settings, name), objects[f"Service/news-{name}"]["spec"]
            assert (section.host, section.port) == (
                "0.0.0.0",
                container["ports"][0]["containerPort"],
            )
            assert service["selector"]["app.kubernetes.io/component"] == name
        if name == "console":
            assert {"news-console.desk.svc", "news.example.com"} <= set(section.allowed_hosts)
        if name == "trainer":
            assert settings.trainer.http_port == container["ports"][0]["containerPort"]


@pytest.mark.parametrize("kubernetes_version", ["1.27", "1.37"])
def test_every_built_in_object_matches_the_kubernetes_schema(render, kubernetes_version):
    objects = render(
        serve={"enabled": True},
        console={"enabled": True},
        settings={"kafka": OAUTH_SETTINGS},
        secrets=SERVER_VALUES["secrets"] | {"kafka": {"password": PASSWORD, "ca_file": CA}},
        worker={"gpus": 1, "runtimeClassName": "nvidia"},
        autoscaling={"enabled": True},
        monitoring={"enabled": True, "dashboard": True},
    )
    built_in_objects = [item for item in objects.values() if item["kind"] not in CUSTOM_KINDS]
    assert len(built_in_objects) == 11
    for item in built_in_objects:
        kubernetes_validate.validate(item, kubernetes_version, strict=True)
    get_pod(objects)["containers"][0]["misspelledKey"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(objects["Deployment/news-worker"], kubernetes_version, True)


def test_serving_only_selects_the_small_image_for_cpu_workers_alone(render):
    images = [
        pod["containers"][0]["image"] for pod in get_pods(render(worker={"servingOnly": True}))
    ]
    assert [image.rpartition("-")[2] for image in images] == ["serving", "cpu", "cpu"]


def test_the_chart_ships_the_dashboard_and_alerts_on_its_own_workers(
    render, deploy_directory, alerts
):
    objects = render(monitoring={"enabled": True, "dashboard": True, "labels": {"team": "desk"}})
    rule = objects["PrometheusRule/news-worker"]
    assert rule["metadata"]["labels"]["team"] == "desk"
    assert [item["expr"] for item in rule["spec"]["groups"][0]["rules"]] == [
        alert["expr"]
        .replace('"slugline"', '"desk/news-worker"')
        .replace('"slugline-', '"desk/news-')
        for alert in alerts
    ]
    shipped = objects["ConfigMap/news-dashboard"]["data"]["slugline.json"]
    assert json.loads(shipped) == json.loads(
        (deploy_directory / "chart/dashboard.json").read_text()
    )
