"""Train fastText on characters, tuned on the dev split, and print its rate and test accuracy."""

import json
import sys
import time
from pathlib import Path

import fasttext

data_directory, work_directory = map(Path, sys.argv[1:])


def read_split(split: str) -> list[list[str]]:
    """Return the [text, label] rows of `split`."""
    lines = (data_directory / f"{split}.tsv").read_text(encoding="utf-8").split("\n")[1:-1]
    return [line.split("\t") for line in lines]


def evaluate_split(model: fasttext.FastText._FastText, split: str) -> tuple[float, float]:
    """Return `model`'s headlines per second and accuracy on `split`."""
    rows = read_split(split)
    start_time = time.perf_counter()
    predictions, _ = model.predict([" ".join(text.lower()) for text, _ in rows], k=4)
    rate = len(rows) / (time.perf_counter() - start_time)
    correct_count = sum(
        labels[0] == f"__label__{label}"
        for labels, (_, label) in zip(predictions, rows, strict=True)
    )
    return rate, correct_count / len(rows)


model_path = work_directory / "fasttext.bin"
if not model_path.exists():
    lines = [f"__label__{label} {' '.join(text.lower())}\n" for text, label in read_split("train")]
    training_path = work_directory / "fasttext.txt"
    training_path.write_text("".join(sorted(lines, key=hash)), encoding="utf-8")
    models = (
        fasttext.train_supervised(
            str(training_path),
            wordNgrams=ngram_size,
            epoch=epochs,
            lr=0.5,
            dim=32,
            thread=2,
            verbose=0,
        )
        for ngram_size in (2, 3)
        for epochs in (5, 20)
    )
    max(models, key=lambda model: evaluate_split(model, "dev")[1]).save_model(str(model_path))
print(json.dumps(evaluate_split(fasttext.load_model(str(model_path)), "test")))
