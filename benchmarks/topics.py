"""Compare the topic models WNTM and LDA on unlabelled headlines, for `benchmarks.methods`."""

import random
import time
from pathlib import Path
from typing import Any

import numpy as np

from slugline.progress import Progress
from slugline.tables.options import ReadOptions
from slugline.tables.reader import RowReader
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data.splits import prepare_row_texts
from slugline_trainer.methods.topic_model import TOP_WORD_COUNT, compute_coherence, fit_topic_model
from slugline_trainer.methods.vocabulary import learn_vocabulary
from slugline_trainer.recipe import load_recipe


def compare_topic_models(file: Path) -> dict[str, Any]:
    """Return each topic model's coherence, measured on the headlines in `file`.

    The coherence of words sampled by frequency is included as the chance level.
    """
    texts = prepare_row_texts(list(RowReader(file, ReadOptions())), TextPreparation())
    vocabulary = learn_vocabulary(texts, Progress())
    corpus = vocabulary(texts)
    results = {}
    for kind in ("wntm", "lda"):
        start_time = time.process_time()
        recipe = load_recipe("wga-bert", [f"topic_model={kind}"])
        top_words = fit_topic_model(corpus, len(vocabulary), recipe, Progress()).top_words
        scores = compute_coherence(top_words, corpus, len(vocabulary))
        results[kind] = {
            "minutes": (time.process_time() - start_time) / 60,
            "coherence": float(np.mean(scores)),
            "every_tenth_from_the_best": [
                " ".join(map(vocabulary.get_spelling, top_words[index]))
                for index in np.argsort(scores)[::-10]
            ],
        }
    generator = random.Random(0)
    tokens = [word for text in corpus for word in text]
    random_word_sets = [list(set(generator.sample(tokens, TOP_WORD_COUNT))) for _ in range(100)]
    return results | {
        "chance": float(np.mean(compute_coherence(random_word_sets, corpus, len(vocabulary))))
    }
