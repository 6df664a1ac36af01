"""Cui and Qiu's auxiliary stage, which learns whether two headlines have a label in common."""

import numpy as np
from torch import Tensor, nn

from slugline.classifier.arrays import BoolArray, IntArray
from slugline.classifier.inputs.tokenizer import SubwordTokenizer
from slugline.classifier.networks.network import Network
from slugline.classifier.tasks import SingleLabelTask
from slugline_trainer.data.splits import Examples
from slugline_trainer.transformer import losses
from slugline_trainer.transformer.objective import Objective, TokenizedExamples


def sample_pair_indices(targets: BoolArray, seed: int) -> IntArray:
    """Return two row indices for each row: one with the same label, then one with another label.

    The other label is sampled uniformly. If there is none, the first index is repeated.
    """
    generator = np.random.default_rng(seed)
    rows_by_label = [np.flatnonzero(column) for column in targets.T]
    label_has_rows = targets.any(axis=0)
    partners = np.zeros((len(targets), 2), dtype=np.int64)
    for row_index, row_targets in enumerate(targets):
        same_label_rows = rows_by_label[generator.choice(np.flatnonzero(row_targets))]
        # The offset is never 0, so a row is its own partner only if no other row has its label.
        offset = generator.integers(1, max(len(same_label_rows), 2))
        own_index = np.searchsorted(same_label_rows, row_index)
        partners[row_index] = same_label_rows[(own_index + offset) % len(same_label_rows)]
        other_labels = np.flatnonzero(label_has_rows & ~row_targets)
        if len(other_labels):
            partners[row_index, 1] = generator.choice(rows_by_label[generator.choice(other_labels)])
    return partners


def tokenize_pairs(examples: Examples, tokenizer: SubwordTokenizer, seed: int) -> TokenizedExamples:
    """Return two tokenized pairs for each example. The target columns are "different", "same"."""
    first_indices = np.repeat(np.arange(len(examples)), 2)
    second_indices = sample_pair_indices(examples.targets, seed).ravel()
    text_pairs = [
        (examples.texts[first], examples.texts[second])
        for first, second in zip(first_indices, second_indices, strict=True)
    ]
    sequences, segments = tokenizer.encode_pairs(text_pairs)
    is_same = (examples.targets[first_indices] & examples.targets[second_indices]).any(axis=1)
    return TokenizedExamples(sequences, np.stack([~is_same, is_same], axis=1), segments)


class PairObjective(Objective):
    """Classifies pairs of texts with a head of its own, which the checkpoint does not include."""

    name = "Training on pairs"
    learning_rate_key = "pair_learning_rate"

    def __init__(self, network: Network, train: TokenizedExamples, dev: TokenizedExamples) -> None:
        super().__init__(network, SingleLabelTask(), train, dev)
        width = network.config.hidden_size
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def compute_logits(self, examples: TokenizedExamples, row_indices: IntArray) -> Tensor:
        """Return the logits of "different" and "same" for the pairs at `row_indices`."""
        ids, mask = self.network.pad_batch([examples.sequences[index] for index in row_indices])
        segments, _ = self.network.pad_batch([examples.segments[index] for index in row_indices])
        logits: Tensor = self.head(self.network.run_encoder(ids, mask, segments * mask).sentence)
        return logits

    def forward(self, row_indices: IntArray) -> Tensor:
        """Return the mean cross-entropy of the training pairs at `row_indices`."""
        logits = self.compute_logits(self.train_examples, row_indices).float()
        return losses.compute_cross_entropy(logits, self._get_targets(row_indices), binary=False)
