"""Adding bare titles to a dataset of articles, because a stream may have no bodies."""

from dataclasses import replace

import numpy as np

from slugline.evaluation.fingerprints import prepare_row_texts
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data.splits import Dataset, Examples


def add_bare_titles(dataset: Dataset, options: TextPreparation) -> Dataset:
    """Return `dataset` with a second example of each article, which has only its title.

    The new examples follow the others, and `Examples.rows` is unchanged. A dev title that is also
    a training title is not added, and neither is a title that is already an example.
    """
    title_options = options.model_copy(update={"body": False})
    existing_texts = {*dataset.train.texts, *dataset.dev.texts}
    train = _append_titles(dataset.train, title_options, existing_texts)
    dev = _append_titles(dataset.dev, title_options, existing_texts.union(train.texts))
    return replace(dataset, train=train, dev=dev)


def _append_titles(
    examples: Examples, title_options: TextPreparation, excluded_texts: set[str]
) -> Examples:
    titles = prepare_row_texts(examples.rows, title_options)
    indices = [index for index, title in enumerate(titles) if title not in excluded_texts]
    return replace(
        examples,
        texts=examples.texts + [titles[index] for index in indices],
        targets=np.concatenate([examples.targets, examples.targets[indices]]),
    )
