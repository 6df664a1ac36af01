from slugline.operations.replay import get_replay_scope, read_position, write_position
from slugline.registry.store import Store
from slugline.settings import KafkaSettings
from slugline_schemas.replay import ReplayPosition

DEFAULT = KafkaSettings()
WIRE = KafkaSettings(input_topic="wire")
PATH = "replays/slugline/news.dead-letters.json"


def test_deployments_with_different_input_topics_do_not_share_their_progress(tmp_path):
    store = Store(str(tmp_path))
    position = ReplayPosition(ends={0: 7}, input_topic=DEFAULT.input_topic)
    store.write_file(PATH, position.model_dump_json().encode())
    assert (get_replay_scope(DEFAULT), get_replay_scope(WIRE)) == ("slugline", "slugline.wire")
    assert read_position(store, DEFAULT, DEFAULT.input_topic) == position
    assert read_position(store, WIRE, "wire") is None


def test_a_position_of_release_0_1_0_applies_to_any_input_topic(tmp_path):
    store = Store(str(tmp_path))
    store.write_file(PATH, b'{"format": 1, "ends": {"0": 7}}')
    assert read_position(store, WIRE, "wire").ends == {0: 7}


def test_a_topics_position_holds_when_other_inputs_are_added_or_removed(tmp_path):
    store, several = Store(str(tmp_path)), KafkaSettings(input_topic="news.headlines,wire")
    assert get_replay_scope(several) not in (get_replay_scope(DEFAULT), get_replay_scope(WIRE))
    write_position(store, DEFAULT, ReplayPosition(ends={0: 7}, input_topic="news.headlines"))
    assert read_position(store, several, "news.headlines").ends == {0: 7}
    assert read_position(store, several, "wire") is None
    for topic in several.input_topics:
        write_position(store, several, ReplayPosition(ends={0: 9}, input_topic=topic))
    assert read_position(store, DEFAULT, "news.headlines").ends == {0: 9}
    assert read_position(store, WIRE, "wire").ends == {0: 9}
