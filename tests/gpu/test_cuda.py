"""Tests that require a GPU. They need no broker and no download: run `pytest tests/gpu`."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.device_memory import get_memory_releaser
from slugline.classifier.engines.gpu_selection import select_gpu_engine
from slugline.classifier.engines.inference_bert import BERT_MODEL_TYPES
from slugline.classifier.networks.network import load_network, load_pretrained_network
from slugline.classifier.pending import Pending
from slugline.classifier.self_test import compute_deviation
from slugline.errors import InvalidCheckpointError
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train
from tests.support.models import (
    METHODS,
    TINY_MODEL_SIZES,
    compute_reference_logits,
    make_random_sequences,
    measure_accuracy,
    save_tiny_model,
    train_method_checkpoint,
)
from tests.support.news import make_headlines

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

IS_FUSED = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
BERT_ENGINE = "fused-cuda-float16" if IS_FUSED else "packed-cuda-float16"
TEXTS = [row.text for row in make_headlines(3000, seed=6, noise=0.3)]


@pytest.mark.parametrize("head", ["transformers", "mean"])
@pytest.mark.parametrize("model_type", TINY_MODEL_SIZES)
def test_every_batch_size_matches_transformers(tmp_path, model_type, head):
    directory = save_tiny_model(tmp_path, model_type, classifier=True)
    network, _ = load_pretrained_network(directory, head)
    sequences = make_random_sequences(100)
    expected = np.tile(compute_reference_logits(network, sequences), (50, 1))
    engine = select_gpu_engine(lambda: network, 64)
    assert engine.name.startswith(BERT_ENGINE if model_type in BERT_MODEL_TYPES else "torch-cuda")
    for batch_size in (1, 7, 60, 400, 5000, 1):
        actual = engine.compute_logits((sequences * 50)[:batch_size])
        assert compute_deviation(actual, expected[:batch_size]) < engine.tolerance


def test_the_gpu_is_selected_and_agrees_with_the_cpu(transformer_model):
    gpu_classifier = Classifier(transformer_model)
    cpu_classifier = Classifier(transformer_model, device="cpu")
    assert gpu_classifier.engine_name == BERT_ENGINE
    gpu_labels = gpu_classifier.score_texts(TEXTS).probabilities.argmax(axis=1)
    cpu_labels = cpu_classifier.score_texts(TEXTS).probabilities.argmax(axis=1)
    assert (gpu_labels == cpu_labels).mean() > 0.98


def test_the_cascade_escalates_the_same_texts_at_any_batch_size(cascade_model):
    classifier = Classifier(cascade_model)
    assert classifier.engine_name == BERT_ENGINE
    scores = classifier.score_texts(TEXTS)
    assert 0 < scores.escalated.mean() < 1
    for row, text in enumerate(TEXTS[:300]):
        unbatched = classifier.score_texts([text])
        assert unbatched.escalated[0] == scores.escalated[row]
        np.testing.assert_allclose(unbatched.probabilities[0], scores.probabilities[row], atol=0.01)


def test_batches_in_flight_equal_one_at_a_time_beside_a_shadow(transformer_model):
    live, shadow = Classifier(transformer_model), Classifier(transformer_model)
    # Equal sizes with different texts replay the same graph while its last result is unread.
    sizes = [1, 1, 50, 50, 2000, 2000, 7, 2000]
    batches = [TEXTS[start : start + size] for start, size in enumerate(sizes)] * 10
    expected = [live.score_texts(texts).probabilities for texts in batches]
    with ThreadPoolExecutor(1) as collector, ThreadPoolExecutor(2) as others:
        other_futures = [
            others.submit(model.score_texts, texts) for texts in batches for model in (shadow, live)
        ]
        futures = [collector.submit(Pending.result, live.submit_texts(texts)) for texts in batches]
    for index, probabilities in enumerate(expected):
        for future in (futures[index], *other_futures[2 * index : 2 * index + 2]):
            np.testing.assert_allclose(future.result().probabilities, probabilities, atol=1e-3)


def test_a_batch_in_flight_outlives_its_model(transformer_model):
    classifier = Classifier(transformer_model)
    expected = classifier.score_texts(TEXTS).probabilities
    pending_scores = classifier.submit_texts(TEXTS)
    del classifier
    get_memory_releaser().wait_until_idle()
    np.testing.assert_allclose(pending_scores.result().probabilities, expected, atol=1e-3)


def test_fifty_swaps_under_load_change_no_score_and_leak_no_memory(transformer_model):
    with ThreadPoolExecutor(1) as loader, ThreadPoolExecutor(1) as scorer:
        live = loader.submit(Classifier, transformer_model).result()
        expected = live.score_texts(TEXTS).probabilities
        stop_event = threading.Event()

        def score_until_stopped():
            batch_count = 0
            while not stop_event.is_set():
                actual = live.score_texts(TEXTS).probabilities
                np.testing.assert_allclose(actual, expected, atol=1e-3)
                batch_count += 1
            return batch_count

        batch_count_future = scorer.submit(score_until_stopped)
        reserved_bytes = []
        try:
            for _ in range(50):
                live = loader.submit(Classifier, transformer_model).result()
                assert live.engine_name == BERT_ENGINE
                get_memory_releaser().wait_until_idle()
                reserved_bytes.append(torch.cuda.memory_reserved())
        finally:
            stop_event.set()
        assert batch_count_future.result() > 50
    assert max(reserved_bytes[-20:]) <= 1.1 * max(reserved_bytes[:20])


def test_freeing_one_model_does_not_corrupt_the_graphs_of_another(transformer_model):
    previous, live = Classifier(transformer_model), Classifier(transformer_model)
    expected_by_batch_size = {
        batch_size: live.score_texts(TEXTS[:batch_size]).probabilities
        for batch_size in (1, 10, 50, 200, 3000)
    }
    reserved_bytes = torch.cuda.memory_reserved()
    del previous
    get_memory_releaser().wait_until_idle()
    assert torch.cuda.memory_reserved() < reserved_bytes
    for batch_size, expected in expected_by_batch_size.items():
        actual = live.score_texts(TEXTS[:batch_size]).probabilities
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_model_that_exceeds_gpu_memory_is_rejected_and_the_live_one_serves(transformer_model):
    live = Classifier(transformer_model)
    expected = live.score_texts(TEXTS).probabilities
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**22) / total_bytes)
    try:
        with pytest.raises(InvalidCheckpointError, match="the GPU is out of memory"):
            Classifier(transformer_model)
        np.testing.assert_allclose(live.score_texts(TEXTS).probabilities, expected, atol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_default_recipe_trains_at_full_depth_in_mixed_precision(tmp_path, backbone):
    recipe = load_recipe("default", ["learning_rate=2e-3"], str(backbone))
    request = TrainingRequest(recipe, make_headlines(1000))
    output_directory = tmp_path / "checkpoint"
    train(request, output_directory, TrainerSettings(device="cuda"), Progress())
    manifest = checkpoint.verify_checkpoint(output_directory)
    assert manifest.provenance.recipe["layers"] is None
    assert manifest.provenance.history[-1].dev_accuracy > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_and_serves_on_the_gpu(tmp_path, backbone, method):
    output_directory = tmp_path / "checkpoint"
    rows = make_headlines(600)
    train_method_checkpoint(
        output_directory, rows, method, backbone, "mixed_precision=true", device="cuda"
    )
    assert "cuda" in Classifier(output_directory).engine_name
    assert measure_accuracy(output_directory) > 0.9


@pytest.mark.parametrize("max_tokens", [64, 128, 192])
@pytest.mark.parametrize("has_triton", [True, False])
def test_each_row_width_matches_transformers_with_and_without_triton(
    tmp_path, monkeypatch, has_triton, max_tokens
):
    if not has_triton:
        monkeypatch.setitem(sys.modules, "slugline.classifier.engines.kernels", None)
    directory = save_tiny_model(tmp_path, classifier=True)
    sequences = make_random_sequences(900)
    expected = compute_reference_logits(load_network(directory, "transformers"), sequences[-50:])
    engine = select_gpu_engine(lambda: load_network(directory, "transformers"), max_tokens)
    assert engine.name == (BERT_ENGINE if has_triton else "packed-cuda-float16")
    actual = engine.compute_logits(sequences)[-50:]
    assert compute_deviation(actual, expected) < engine.tolerance / 2
