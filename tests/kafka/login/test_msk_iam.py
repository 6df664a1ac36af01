import pytest

from slugline.kafka.login.msk_iam import find_region
from slugline.settings import KafkaSettings


@pytest.mark.parametrize(
    ("values", "expected_region"),
    [
        ({"bootstrap_servers": "b-1.news.a1.c2.kafka.eu-west-1.amazonaws.com:9098"}, "eu-west-1"),
        ({"bootstrap_servers": "boot-a.c1.kafka-serverless.us-east-2.amazonaws.com"}, "us-east-2"),
        ({"bootstrap_servers": "kafka.test"}, "xx-variable-1"),
        ({"aws_region": "xx-setting-1"}, "xx-setting-1"),
    ],
)
def test_the_region_comes_from_the_setting_the_host_name_or_aws_region(
    monkeypatch, values, expected_region
):
    monkeypatch.setenv("AWS_REGION", "xx-variable-1")
    assert find_region(KafkaSettings(sasl_mechanism="AWS_MSK_IAM", **values)) == expected_region
