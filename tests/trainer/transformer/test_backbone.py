"""Choosing and opening a backbone."""

from slugline.classifier.tasks import SingleLabelTask
from slugline_trainer.recipe import load_recipe
from slugline_trainer.transformer.backbone import (
    MULTILINGUAL_BACKBONE,
    choose_default_backbone,
    open_backbone,
)


def test_the_backbone_follows_the_language():
    chinese, english = ["国足 NBA 取胜"] * 50, ["Shares fall"] * 50
    assert choose_default_backbone([*chinese, "iPhone"]) == "google-bert/bert-base-chinese"
    assert choose_default_backbone(english) == "google-bert/bert-base-uncased"
    assert (
        choose_default_backbone(chinese + english)
        == choose_default_backbone(["Новости"])
        == MULTILINGUAL_BACKBONE
    )


def test_two_passes_differ_even_where_dropout_is_off(tmp_path, backbone):
    recipe = load_recipe("default", ["r_drop_weight=1"]).resolve_overrides("cpu")
    network = open_backbone(str(backbone), recipe, ["a", "b"], SingleLabelTask(), tmp_path).network
    first_pass, second_pass = network.train()(*network.pad_batch([[5, 6, 7]] * 2))
    assert (first_pass != second_pass).all()
