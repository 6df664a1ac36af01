"""Writes checkpoints.tar.xz and scores.json with release 0.1.0. See README.md."""

# The modules of 0.1.0 may not exist in this checkout, which changes how ruff groups them.
# ruff: noqa: I001

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from slugline import Classifier
from slugline.progress import Progress
from slugline_trainer.importing import import_classifier
from slugline_trainer.recipe import built_in_names, load_recipe
from tests.support import models, news

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
OVERRIDES = ["head_width=8", "topics=8", "topics_per_text=2", "topic_sweeps=30", "vector_width=16"]
OVERRIDES += ["learning_rate=5e-3", "head_learning_rate=1e-2", "batch_size=32", "epochs=3"]
BACKBONE_TYPES = {"xlnet-mgcl": "xlnet", "roberta-dpcnn-rgru": "roberta"}
TITLES = [row.text for row in news.headlines(8, seed=7, muddle=0.4)]
TITLES += ["<b>ＮＢＡ</b>　冠军 &amp; 教练", "Late goal wins the derby", "足球比赛" * 40]
BODIES = [row.text for row in news.headlines(len(TITLES), seed=8)]


def save_backbone(model_type):
    """Saves a random model in ./hub and returns its id, so that no recipe contains a path."""
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    size |= {"intermediate_size": 32, "max_position_embeddings": 160}
    models.SIZES |= {"bert": size, "roberta": size}
    models.SIZES["xlnet"] = {"d_model": 32, "n_layer": 2, "n_head": 2, "d_head": 16, "d_inner": 32}
    repository, revision = Path(f"hub/models--fixtures--tiny-{model_type}"), "0" * 40
    models.save_tiny(repository / "snapshots" / revision, model_type)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(revision)
    return f"fixtures/tiny-{model_type}"


def write_archive(name, directories):
    """Fails if a file contains a local path."""
    local_paths = [os.fsencode(path) for path in (Path.cwd(), OUTPUT_DIRECTORY.parents[2])]
    with tarfile.open(OUTPUT_DIRECTORY / name, "w:xz") as archive:
        for path in sorted(path for name in directories for path in Path(name).rglob("*")):
            if path.is_file():
                content = path.read_bytes()
                assert not any(text in content for text in [*local_paths, b"site-packages"]), path
                member = tarfile.TarInfo(str(path))
                member.size = len(content)
                with path.open("rb") as file:
                    archive.addfile(member, file)


def write_json(name, value):
    text = json.dumps(value, ensure_ascii=False, indent=1)
    (OUTPUT_DIRECTORY / name).write_text(f"{text}\n", encoding="utf-8")


def train_checkpoints(directory):
    rows = news.headlines(400, muddle=0.2)
    cases = {name: (name, rows) for name in built_in_names()}
    cases["multi-label"] = ("default", news.several_labels(400))
    cases["articles"] = ("default", news.articles(400))
    for name, (recipe, rows) in cases.items():
        backbone = None
        if recipe not in ("ngram", "att-cn-bilstm"):
            backbone = save_backbone(BACKBONE_TYPES.get(recipe, "bert"))
        overrides = OVERRIDES + ["pair_epochs=1"] * (recipe == "bert-aux")
        models.trained(directory / name, rows, recipe, *overrides, backbone=backbone)
    source = models.save_tiny(Path("tiny-classifier"), classifier=True)
    recipe = load_recipe("transformer")
    import_classifier(str(source), directory / "imported", recipe, [], TITLES, Progress())


def score_checkpoint(directory):
    classifier = Classifier(directory, device="cpu")
    results = classifier.classify(TITLES, BODIES if directory.name == "articles" else None)
    for result in results:
        del result["classified_at"]
    return {"engine": classifier.engine, "results": results}


def main():
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        directory = Path("checkpoints")
        train_checkpoints(directory)
        scores = {path.name: score_checkpoint(path) for path in sorted(directory.iterdir())}
        write_json("scores.json", {"titles": TITLES, "bodies": BODIES, "checkpoints": scores})
        write_archive("checkpoints.tar.xz", ["checkpoints"])


if __name__ == "__main__":
    main()
