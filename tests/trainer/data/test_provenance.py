"""The fingerprint that matches a snapshot to its run."""

from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data.provenance import compute_run_fingerprint
from slugline_trainer.data.splits import split_dataset
from slugline_trainer.recipe import TrainingRequest, load_recipe
from tests.support.news import make_headlines

ROWS = make_headlines(50)
# The `default` recipe of release 0.1.0.
FIRST_DEFAULT_RECIPE = """
tiers = ["ngram", "transformer"]

[cpu]
layers = 8
learning_rate = 8e-5
dropout = 0
easy_share = 0.3
"""


def compute_fingerprint(recipe):
    options = TextPreparation(version=1)
    dataset = split_dataset(ROWS, None, recipe.holdout, options)
    request = TrainingRequest(recipe, ROWS)
    return compute_run_fingerprint(request, recipe.resolve_overrides("cpu"), dataset, options)


def test_a_snapshot_of_the_first_releases_default_recipe_matches_the_current_one(tmp_path):
    path = tmp_path / "first.toml"
    path.write_text(FIRST_DEFAULT_RECIPE)
    assert compute_fingerprint(load_recipe("default")) == compute_fingerprint(
        load_recipe(str(path))
    )


def test_only_the_keys_that_affect_fine_tuning_change_the_fingerprint():
    expected = compute_fingerprint(load_recipe("default"))
    for override in ("compression_sizes=[0.7]", "compression_epochs=1", "incremental=false"):
        assert compute_fingerprint(load_recipe("default", [override])) == expected
    assert compute_fingerprint(load_recipe("default", ["epochs=3"])) != expected
