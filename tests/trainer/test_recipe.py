"""Loading recipes, and applying overrides and conditional tables."""

import pytest

from slugline.errors import SluglineError
from slugline_trainer.recipe import load_recipe


def test_the_default_keeps_fewer_layers_on_a_cpu_and_all_on_a_gpu():
    recipe = load_recipe("default")
    assert recipe.resolve_overrides("cpu").layers < 12
    assert (
        recipe.resolve_overrides("cuda").layers,
        recipe.resolve_overrides("cuda").easy_share,
    ) == (None, 1)


@pytest.mark.parametrize(("text", "value"), [("2", 2), ("[0, 5]", [0, 5]), ("none", None)])
def test_an_override_applies_on_every_device(text, value):
    recipe = load_recipe("default", [f"layers={text}"])
    assert (
        recipe.resolve_overrides("cpu").layers == recipe.resolve_overrides("cuda").layers == value
    )


def test_a_file_extends_its_base_recipe(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('base = "default"\nepochs = 7\n[cpu]\nlayers = 3')
    recipe = load_recipe(str(file), ["schedule=cosine"]).resolve_overrides("cpu")
    assert (recipe.tiers, recipe.epochs, recipe.layers) == (["ngram", "transformer"], 7, 3)
    assert recipe.schedule == "cosine"


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("nope", "epochs=1", "no recipe 'nope'"),
        ("default", "epoch=1", "epoch: unknown key"),
        ("default", "epochs=0", "epochs: .*greater"),
        ("default", "epochs", "KEY=VALUE"),
        ("default", "frozen=true", "needs head"),
        ("default", "compression_sizes=[1.5]", "less than 1"),
        ("default", "cpu=1", "must be a table"),
        ("default", "cpu={ lyers = 1 }", "lyers: unknown key"),
    ],
)
def test_an_invalid_recipe_is_refused_with_the_reason(name, override, message):
    with pytest.raises(SluglineError, match=message):
        load_recipe(name, [override])
