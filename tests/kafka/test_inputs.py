import pytest
from pydantic import ValidationError

from slugline.kafka.inputs import is_input_topic
from slugline.settings import KafkaSettings, Settings


@pytest.mark.parametrize("value", ["a,b", " a , b,a", ["a", "b"]])
def test_input_topics_are_a_list_or_joined_by_commas(value):
    assert KafkaSettings(input_topic=value).input_topics == ("a", "b")


@pytest.mark.parametrize(
    "values",
    [
        {"input_topic": "a,,b"},
        {"input_topic": "a b"},
        {"input_topic": []},
        {"input_topic": "a,news.labelled"},
        {"input_topic": "a,news.corrections"},
        {"input_pattern": "news.("},
    ],
)
def test_invalid_inputs_are_rejected(values):
    with pytest.raises(ValidationError):
        KafkaSettings(**values)


def test_a_pattern_matches_whole_names():
    settings = Settings(kafka={"input_pattern": r"(?i)wire\.(ap|afp)"})
    topics = ["wire.ap", "WIRE.afp", "wire.apx", "old.wire.ap", "news.headlines"]
    assert [topic for topic in topics if is_input_topic(settings, topic)] == topics[:2]


def test_a_pattern_matches_no_output_and_no_internal_topic():
    worker = {"labels": {"sports": {"topic": "desk.sports"}}, "uncertain_topic": "desk.review"}
    settings = Settings(kafka={"input_pattern": ".*"}, worker=worker)
    topics = ["news.labelled", "news.labelled.tech", "news.dead-letters", "news.corrections"]
    topics += ["desk.sports", "desk.review", "__consumer_offsets", "_schemas", "news.labelled2"]
    assert [topic for topic in topics if is_input_topic(settings, topic)] == ["news.labelled2"]
