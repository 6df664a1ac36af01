"""Matching `worker.labels` with a model, and the topics that results reach."""

import os
from unittest import mock

import numpy as np
import pytest

from slugline.classifier.cascade import Scores
from slugline.errors import SluglineError
from slugline.routing.label_tables import LabelTables
from slugline.routing.required_topics import describe_routing_topics, list_required_topics
from slugline.routing.router import TopicRouter
from slugline.settings import LabelSettings, Settings, load_settings
from slugline_schemas.taxonomy import Taxonomy

TAXONOMY = Taxonomy(
    entries=[
        {"label": "sports", "aliases": ["sport"]},
        {"label": "football", "parent": "sports", "aliases": ["soccer"]},
        {"label": "tennis", "parent": "sports"},
        {"label": "tech", "aliases": ["science", "gadgets"]},
    ]
)
LABELS = ["football", "tennis", "tech"]
# One row for each label, then one for both sports, then an uncertain one.
ROUTED = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 0, 0]], dtype=bool)
SCORES = Scores(ROUTED.astype(float), np.zeros(5, bool), ~ROUTED.any(axis=1), ROUTED, ROUTED)


def make_tables(key, **values):
    return {label: LabelSettings(**{key: value}) for label, value in values.items()}


def load_tables(tmp_path, toml, **environment):
    path = tmp_path / "slugline.toml"
    path.write_text(toml, encoding="utf-8")
    with mock.patch.dict(os.environ, environment):
        return load_settings(path).worker.labels


def test_labels_in_any_case_or_script_are_set_by_toml_and_the_environment(tmp_path):
    toml = """
        [worker.labels]
        Sports = {min_confidence = 0.1, topic = "from-file"}
        "体育" = {min_confidence = 0.2}
        "U.S. News" = {min_confidence = 0.3}
        US = {min_confidence = 0.4}
        us = {min_confidence = 0.5}
    """
    environment = {
        "SLUGLINE_WORKER__LABELS__SPORTS__MIN_CONFIDENCE": "0.6",
        "SLUGLINE_WORKER__LABELS__ARTS___CULTURE__MIN_CONFIDENCE": "0.7",
        "SLUGLINE_WORKER__LABELS__财经__MIN_CONFIDENCE": "0.8",
        "SLUGLINE_WORKER__LABELS": '{"ПОЛИТИКА": {"min_confidence": 0.9}}',
    }
    expected = {"体育": 0.2, "U.S. NEWS": 0.3, "US": 0.4, "us": 0.5, "sports": 0.6}
    expected |= {"Arts & Culture": 0.7, "财经": 0.8, "политика": 0.9}
    tables = LabelTables(list(expected), None, load_tables(tmp_path, toml, **environment))
    assert tables.get_thresholds() == expected
    assert tables.get_topic("sports") == "from-file"
    assert tables.describe_unknown_keys() is None


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("LABELS__sports__MIN_CONFIDENC", "0.5", "min_confidenc: unknown key"),
        ("LABELS__sports__MIN_CONFIDENCE", "90", "less than or equal to 1"),
        ("LABELS__sports", "0.5", "must end in __MIN_CONFIDENCE"),
        ("LABELS", '{"sports": 0.5}', "must be a JSON object"),
        ("LABELS__sports__TOPIC", "news.headlines", "must differ from the input"),
        ("UNCERTAIN_TOPIC", "news.labelled", "must differ from the input"),
    ],
)
def test_an_invalid_routing_setting_is_refused(tmp_path, name, value, message):
    with pytest.raises(SluglineError, match=message):
        load_tables(tmp_path, "", **{f"SLUGLINE_WORKER__{name}": value})


def test_a_misspelt_or_ambiguous_label_is_reported_and_has_no_effect():
    tables = make_tables("min_confidence", SPROTS=0.9, Us=0.9)
    label_tables = LabelTables(["sports", "US", "us"], None, tables)
    assert (label_tables.unknown_keys, label_tables.get_thresholds()) == (["SPROTS", "Us"], {})
    assert "'SPROTS' (did you mean 'sports'?)" in label_tables.describe_unknown_keys()


def test_a_threshold_is_the_labels_own_or_its_aliases_highest_or_its_parents():
    tables = make_tables(
        "min_confidence", football=0.1, soccer=0.2, sport=0.3, science=0.4, gadgets=0.5
    )
    thresholds = LabelTables(LABELS, TAXONOMY, tables).get_thresholds()
    assert thresholds == {"football": 0.1, "tennis": 0.3, "tech": 0.5}


def test_a_shared_topic_gets_each_result_once_and_the_uncertain_topic_gets_the_rest():
    tables = make_tables("topic", football="games", TENNIS="games")
    router = TopicRouter(LABELS, prefix="out", tables=tables, uncertain_topic="rest")
    assert router.route_scores(SCORES) == {"games": [0, 1, 3], "out.tech": [2], "rest": [4]}
    assert router.route_labels(["football", "tennis"]) == ["games"]
    assert router.route_labels([]) == ["rest"]


def test_without_label_topics_only_the_named_topics_are_used():
    router = TopicRouter(LABELS, tables=make_tables("topic", tech="t"), uncertain_topic="rest")
    assert router.route_scores(SCORES) == {"t": [2], "rest": [0, 1, 3, 4]}
    assert router.route_labels(["tennis"]) == ["rest"]
    router = TopicRouter(LABELS, uncertain_topic="rest")
    assert (router.route_scores(SCORES), router.route_labels(["tech"])) == ({"rest": [4]}, [])
    assert TopicRouter(LABELS).route_scores(SCORES) == {}


def test_the_topics_of_parents_and_of_earlier_names_get_results_too():
    router = TopicRouter(LABELS, TAXONOMY, prefix="out", tables=make_tables("topic", science="lab"))
    assert router.route_scores(SCORES) == {
        **dict.fromkeys(["out.football", "out.soccer"], [0, 3]),  # noqa: RUF024
        **dict.fromkeys(["out.sports", "out.sport"], [0, 1, 3]),  # noqa: RUF024
        **dict.fromkeys(["out.tech", "lab", "out.gadgets"], [2]),  # noqa: RUF024
        "out.tennis": [1, 3],
    }


def test_a_promotion_requires_the_topics_that_the_workers_name():
    model = mock.Mock(labels=LABELS, taxonomy=None)
    worker = mock.Mock(label_topics="out", named_topics={"FOOTBALL": "games", "tennis": "games"})
    settings = Settings(worker={"uncertain_topic": "rest", "labels": {"tech": {"topic": "t"}}})
    assert list_required_topics(settings, [worker], model) == ["games", "out.tech", "rest", "t"]
    assert list_required_topics(Settings(), [], model) == []
    assert describe_routing_topics(settings, None) == {"t": "tech", "rest": ""}
