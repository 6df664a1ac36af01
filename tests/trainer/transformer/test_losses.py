"""Each loss function, compared with its formula in plain arithmetic."""

from itertools import product
from math import exp, hypot, log

import pytest
import torch
from torch import tensor

from slugline_trainer.transformer import losses

LOGITS = tensor([[log(6), log(3), 0.0]])  # 0.6, 0.3 and 0.1; or as sigmoids 6/7, 3/4 and 1/2


def test_cross_entropy_and_its_focal_form():
    targets = tensor([[0.0, 1, 0]])
    assert losses.compute_cross_entropy(LOGITS, targets, binary=False) == pytest.approx(-log(0.3))
    focal = losses.compute_cross_entropy(LOGITS, targets, binary=False, focal_gamma=2)
    assert focal == pytest.approx(-(0.7**2) * log(0.3))


def test_binary_cross_entropy_and_its_focal_form():
    targets, target_probabilities = tensor([[1.0, 0, 1]]), (6 / 7, 1 / 4, 1 / 2)
    plain = losses.compute_cross_entropy(LOGITS, targets, binary=True)
    assert plain == pytest.approx(-sum(map(log, target_probabilities)))
    focal = losses.compute_cross_entropy(LOGITS, targets, binary=True, focal_gamma=2)
    assert focal == pytest.approx(-sum((1 - p) ** 2 * log(p) for p in target_probabilities))


def test_smoothing_is_that_of_torch():
    actual = losses.compute_cross_entropy(
        LOGITS, losses.smooth_targets(tensor([[1.0, 0, 0]]), 0.1), binary=False
    )
    assert actual == pytest.approx(
        torch.nn.functional.cross_entropy(LOGITS, tensor([0]), label_smoothing=0.1)
    )


def test_a_correct_prediction_with_probability_one_has_a_finite_focal_gradient():
    logits = tensor([[200.0, 0]], requires_grad=True)
    losses.compute_cross_entropy(
        logits, tensor([[1.0, 0]]), binary=False, focal_gamma=0.5
    ).backward()
    assert logits.grad.isfinite().all()


def test_distillation_softens_both_sides():
    teacher_logits, logits = tensor([[log(9), 0.0]]), tensor([[0.0, log(16)]])
    expected = -4 * (0.75 * log(0.2) + 0.25 * log(0.8))
    assert losses.compute_distillation_loss(logits, teacher_logits, binary=False) == pytest.approx(
        expected
    )


def test_r_drop_is_the_mean_of_both_divergences():
    def compute_kl_divergence(first, second):
        return sum(p * log(p / q) for p, q in zip(first, second, strict=True))

    first, second = (0.6, 0.3, 0.1), (0.2, 0.3, 0.5)
    actual = losses.compute_r_drop_loss(LOGITS, tensor([second]).log() + 5, binary=False)
    assert actual == pytest.approx(
        (compute_kl_divergence(first, second) + compute_kl_divergence(second, first)) / 2, rel=1e-5
    )


CLASSES = [0, 0, 1]
IS_POSITIVE = tensor([[a == b for b in CLASSES] for a in CLASSES])
SENTENCES = [[(1, 0), (2, 1), (0, 3)], [(1, 1), (3, 0), (-1, 2)]]
WORDS = [[(2, -1), (1, 2), (0, 1)], [(1, 3), (4, 1), (-2, 1)]]


def compute_expected_info_nce(anchors, candidates):
    def compute_weight(a, b):
        return exp((a[0] * b[0] + a[1] * b[1]) / hypot(*a) / hypot(*b) / 0.5)

    total = 0
    for anchor, anchor_class in zip(anchors, CLASSES, strict=True):
        weights = [
            (compute_weight(anchor, b), c == anchor_class)
            for b, c in zip(candidates, CLASSES, strict=True)
        ]
        negative = sum(weight for weight, is_positive in weights if not is_positive)
        terms = [
            -log(weight / (weight + negative)) for weight, is_positive in weights if is_positive
        ]
        total += sum(terms) / len(terms)
    return total / len(anchors)


EXPECTED_TERMS = {
    "word": compute_expected_info_nce(*WORDS),
    "sentence": compute_expected_info_nce(*SENTENCES),
    "word-sentence": sum(compute_expected_info_nce(*pair) for pair in product(WORDS, SENTENCES)),
}


@pytest.mark.parametrize("levels", [list(EXPECTED_TERMS), *([level] for level in EXPECTED_TERMS)])
def test_the_contrastive_loss_sums_the_terms_of_the_given_levels(levels):
    sentences, words = tensor(SENTENCES).float(), tensor(WORDS).float()
    actual = losses.compute_contrastive_loss(sentences, words, IS_POSITIVE, levels, 0.5)
    assert actual == pytest.approx(sum(EXPECTED_TERMS[level] for level in levels), rel=1e-5)


def test_a_batch_of_one_class_has_nothing_to_contrast():
    vectors = torch.randn(3, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    loss = losses.compute_info_nce_loss(vectors, vectors, torch.ones(3, 3, dtype=torch.bool), 0.05)
    loss.backward()
    assert loss == 0
    assert not vectors.grad.any()
