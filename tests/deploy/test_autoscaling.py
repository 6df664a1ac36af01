"""The chart's KEDA trigger."""

import pytest

from tests.support.chart import CA, OAUTH_SETTINGS, PASSWORD, get_pod


@pytest.mark.parametrize(
    ("kafka", "secrets", "sasl", "parameters"),
    [
        ({"group": "desk", "input_topic": "wire"}, {}, None, set()),
        ({}, {"ca_file": CA, "cert_file": CA, "key_file": CA}, None, {"ca", "cert", "key"}),
        (
            {"username": "desk", "sasl_mechanism": "SCRAM-SHA-512"},
            {"password_file": PASSWORD},
            "scram_sha512",
            {"username", "password"},
        ),
        (
            {"security_protocol": "SASL_PLAINTEXT"},
            {"username": PASSWORD, "password": PASSWORD},
            "plaintext",
            {"username", "password"},
        ),
    ],
)
def test_keda_watches_the_workers_group_and_connects_as_they_do(
    render, load_pod_settings, kafka, secrets, sasl, parameters
):
    values = {"settings": {"kafka": kafka}, "secrets": {"kafka": secrets}}
    objects = render(autoscaling={"enabled": True}, **values)
    kafka_settings, scaler = (
        load_pod_settings(get_pod(objects)).kafka,
        objects["ScaledObject/news-worker"]["spec"],
    )
    assert "replicas" not in objects[f"Deployment/{scaler['scaleTargetRef']['name']}"]["spec"]
    (trigger,) = scaler["triggers"]
    watched = [trigger["metadata"][key] for key in ("bootstrapServers", "consumerGroup", "topic")]
    assert watched == [
        kafka_settings.bootstrap_servers,
        kafka_settings.worker_group,
        kafka_settings.input_topic,
    ]
    assert (trigger["metadata"]["tls"] == "enable") == kafka_settings.protocol.endswith("SSL")
    assert trigger["metadata"].get("sasl") == sasl
    login = {}
    if reference := trigger.get("authenticationRef"):
        login = objects[f"TriggerAuthentication/{reference['name']}"]["spec"]
    assert {item["parameter"] for source in login.values() for item in source} == parameters


@pytest.mark.parametrize(
    ("kafka", "expected_topics", "expected_formula"),
    [
        ({"input_topic": ["wire", "blogs"]}, ["wire", "blogs"], "lag0 + lag1"),
        ({"input_topic": "wire, blogs,wire"}, ["wire", "blogs"], "lag0 + lag1"),
        ({"input_pattern": "wire.*"}, [None], None),
    ],
)
def test_keda_sums_the_lag_of_every_input_topic(render, kafka, expected_topics, expected_formula):
    objects = render(autoscaling={"enabled": True}, settings={"kafka": kafka})
    scaler = objects["ScaledObject/news-worker"]["spec"]
    topics = {trigger["name"]: trigger["metadata"].get("topic") for trigger in scaler["triggers"]}
    assert topics == {f"lag{index}": topic for index, topic in enumerate(expected_topics)}
    assert scaler["advanced"].get("scalingModifiers", {}).get("formula") == expected_formula


def test_keda_gets_the_oauth_settings_and_the_api_version(render, load_pod_settings):
    objects = render(
        autoscaling={"enabled": True},
        settings={"kafka": OAUTH_SETTINGS | {"api_version": "2.8"}},
        secrets={"kafka": {"password": PASSWORD}},
    )
    assert load_pod_settings(get_pod(objects)).kafka.api_version == "2.8"
    metadata = objects["ScaledObject/news-worker"]["spec"]["triggers"][0]["metadata"]
    assert (metadata["sasl"], metadata["version"]) == ("oauthbearer", "2.8.0")
    assert {
        item["parameter"]: objects[f"ConfigMap/{item['name']}"]["data"][item["key"]]
        for item in objects["TriggerAuthentication/news-worker"]["spec"]["configMapTargetRef"]
    } == {
        "username": "client",
        "oauthTokenEndpointUri": "https://login.example.com/token",
        "scopes": "read,write",
        "oauthExtensions": "logicalCluster=a,identityPoolId=b",
    }


def test_keda_uses_msk_iam_in_the_brokers_region(render):
    servers = "boot-a.c1.kafka-serverless.eu-west-1.amazonaws.com:9098"
    kafka = {"bootstrap_servers": servers, "sasl_mechanism": "AWS_MSK_IAM"}
    objects = render(autoscaling={"enabled": True}, settings={"kafka": kafka})
    metadata = objects["ScaledObject/news-worker"]["spec"]["triggers"][0]["metadata"]
    values = [metadata[key] for key in ("tls", "sasl", "saslTokenProvider", "awsRegion")]
    assert values == ["enable", "oauthbearer", "aws_msk_iam", "eu-west-1"]
    assert objects["TriggerAuthentication/news-worker"]["spec"]["podIdentity"] == {
        "provider": "aws"
    }


@pytest.mark.parametrize(
    ("kafka", "expected_group"),
    [
        ({"output_topic": "news.labelled"}, "slugline"),
        ({"output_topic": "desk.out"}, "slugline.workers.desk.out"),
        ({"output_topic": "desk.out", "group": "slugline"}, "slugline"),
        ({"group": "desk"}, "desk"),
    ],
)
def test_keda_and_the_workers_derive_the_same_group(
    render, load_pod_settings, kafka, expected_group
):
    objects = render(autoscaling={"enabled": True}, settings={"kafka": kafka})
    (trigger,) = objects["ScaledObject/news-worker"]["spec"]["triggers"]
    assert trigger["metadata"]["consumerGroup"] == expected_group
    assert load_pod_settings(get_pod(objects)).kafka.worker_group == expected_group
