"""Pruning a BERT, and storing and exporting the result."""

import numpy as np
import pytest
import torch

from slugline.classifier.engines.inference_bert import InferenceBert
from slugline.classifier.networks.network import load_network, load_pretrained_network
from slugline.classifier.tasks import MultiLabelTask, SingleLabelTask
from slugline.progress import Progress
from slugline_trainer.compression import pruning
from slugline_trainer.compression.augmentation import sample_distillation_sequences
from slugline_trainer.compression.layers import (
    list_sublayers,
    pad_pruned_layers,
    remove_layer_padding,
)
from tests.support.models import make_random_sequences, save_tiny_model

SEQUENCES = make_random_sequences(100)


@pytest.fixture(params=["bert", "roberta"])
def teacher(request, tmp_path):
    directory = save_tiny_model(tmp_path / "teacher", request.param, classifier=True)
    return load_pretrained_network(directory, "transformers")[0]


def prune_teacher(teacher, size, task=None):
    torch.manual_seed(0)
    batches = [teacher.pad_batch(SEQUENCES[:40]), teacher.pad_batch(SEQUENCES[40:80])]
    return pruning.prune_network(teacher, size, batches, task or SingleLabelTask(), Progress())


@torch.no_grad()
def compute_logits(network, module=None):
    return (module or network)(*network.pad_batch(SEQUENCES[80:]))


def list_group_counts(network):
    return [sublayer.group_count for sublayer in list_sublayers(network)]


def count_layer_weights(network):
    return sum(weight.numel() for weight in network.model.base_model.encoder.parameters())


@pytest.mark.parametrize("task", [SingleLabelTask(), MultiLabelTask()])
def test_the_student_has_about_the_requested_size_and_the_teacher_is_unchanged(teacher, task):
    expected = compute_logits(teacher)
    student = prune_teacher(teacher, 0.5, task)
    assert count_layer_weights(student) / count_layer_weights(teacher) == pytest.approx(0.5, 0.15)
    assert torch.equal(compute_logits(teacher), expected)


def test_groups_without_effect_are_removed_first(teacher):
    with torch.no_grad():
        for sublayer in list_sublayers(teacher):
            weight = sublayer.output.dense.weight
            weight[:, : weight.shape[1] // 2] = 0
    student = prune_teacher(teacher, 0.65)
    torch.testing.assert_close(compute_logits(student), compute_logits(teacher), atol=1e-3, rtol=0)


def test_refitting_reduces_the_error_on_unseen_sequences(teacher, monkeypatch):
    def measure_error():
        return (
            (compute_logits(prune_teacher(teacher, 0.5)) - compute_logits(teacher)).square().mean()
        )

    refitted_error = measure_error()
    monkeypatch.setattr(pruning, "_refit_outputs", lambda *_: None)
    assert refitted_error < 0.7 * measure_error()


def test_every_form_of_a_pruned_network_gives_the_same_logits(teacher, tmp_path):
    student = prune_teacher(teacher, 0.5)
    list_sublayers(student)[0].keep_groups(torch.tensor([0]))
    expected = compute_logits(student)
    pad_pruned_layers(student).save(tmp_path / "saved")
    loaded = load_network(tmp_path / "saved", "transformers")
    for module in (loaded, InferenceBert(loaded), InferenceBert(student)):
        torch.testing.assert_close(compute_logits(student, module), expected, atol=1e-4, rtol=0)
    remove_layer_padding(loaded)
    assert list_group_counts(loaded) == list_group_counts(student)
    assert pad_pruned_layers(teacher) is teacher


def test_layers_compete_for_groups_but_each_keeps_some():
    scores = [torch.arange(8.0) + 10, torch.arange(8.0), torch.zeros(8)]
    kept = pruning.select_groups(scores, 0.5, 2)
    assert [len(indices) for indices in kept] == [8, 2, 4]
    assert kept[1].tolist() == [6, 7]


def test_distillation_sequences_are_valid_and_mostly_new():
    unlabelled = [[2, 4, 3]] * 5
    weights = np.ones(len(SEQUENCES))
    sampled = sample_distillation_sequences(SEQUENCES, weights, unlabelled, 500, seed=0)
    assert len(sampled) == 500
    assert sampled.count([2, 4, 3]) == 5
    assert all(ids[0] == 2 and ids[-1] == 3 and len(ids) <= 42 for ids in sampled)
    assert sum(ids not in SEQUENCES for ids in sampled) > 250
    assert sampled == sample_distillation_sequences(SEQUENCES, weights, unlabelled, 500, seed=0)
