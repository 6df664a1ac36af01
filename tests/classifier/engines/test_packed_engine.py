"""The GPU engine's packing, buckets, arithmetic and selection, tested on a CPU."""

import gc
import random
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.engines import packed_engine
from slugline.classifier.engines.device_memory import get_memory_releaser
from slugline.classifier.engines.gpu_selection import list_packed_variants, select_gpu_engine
from slugline.classifier.engines.inference_bert import BERT_MODEL_TYPES, InferenceBert
from slugline.classifier.engines.packed_engine import EagerRunner, PackedEngine
from slugline.classifier.engines.packing import SLOTS_PER_ROW, pack_sequences
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.networks.network import load_network, load_pretrained_network
from slugline.classifier.pending import Pending
from slugline.classifier.self_test import compute_deviation
from slugline.errors import SluglineError
from tests.support.models import compute_reference_logits, make_random_sequences, save_tiny_model

SEQUENCES = make_random_sequences(150)


@pytest.fixture(autouse=True)
def _use_small_buckets(monkeypatch):
    monkeypatch.setattr(packed_engine, "BUCKET_TOKENS", (64, 256, 768))
    monkeypatch.setattr(packed_engine, "LAUNCH_COST_TOKENS", 128)


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("bert"), classifier=True)


class DeferredRunner(EagerRunner):
    """Like a GPU, accepts only the bucket shapes. It computes nothing until `result` is called."""

    def __init__(self, bert, bucket_sizes, row_width):
        super().__init__(bert, bucket_sizes, row_width)
        self.shapes = {(row_count, 3, row_width) for row_count in bucket_sizes}

    def launch_grid(self, grid):
        assert grid.shape in self.shapes

        def compute_logits():
            logits = EagerRunner.launch_grid(self, grid).result()
            assert np.isfinite(logits).all()
            return logits

        return Pending(compute_logits)


def select_engine(directory, create_runner):
    """Run the GPU engine selection on a CPU, for the model in `directory`."""
    return select_gpu_engine(
        lambda: load_network(directory, "transformers"), 64, "cpu", create_runner
    )


@given(st.lists(st.integers(1, 64), min_size=1, max_size=120), st.sampled_from([64, 128]))
def test_each_sequence_is_packed_whole_into_its_own_slot(lengths, width):
    sequences = [
        [100 * index + position + 1 for position in range(length)]
        for index, length in enumerate(lengths)
    ]
    packed = pack_sequences(TokenBatch.from_sequences(sequences), width)
    assert np.count_nonzero(packed.grid[:, 2]) == sum(lengths)
    for sequence, output_index in zip(sequences, packed.output_indices, strict=True):
        row, slot = divmod(output_index, SLOTS_PER_ROW)
        ids, positions, slots = packed.grid[row]
        in_slot = slots == slot + 1
        assert ids[in_slot].tolist() == sequence
        assert positions[in_slot].tolist() == list(range(len(sequence)))


def test_packing_typical_headlines_leaves_almost_no_padding():
    rng = random.Random(0)
    lengths = [max(5, round(rng.gauss(20, 4))) for _ in range(800)]
    grid = pack_sequences(TokenBatch.from_sequences([[1] * length for length in lengths]), 64).grid
    assert sum(lengths) / grid[:, 0].size > 0.97


@pytest.mark.parametrize("head", ["transformers", "mean"])
@pytest.mark.parametrize("model_type", BERT_MODEL_TYPES)
def test_packed_logits_match_transformers(tmp_path, model_type, head):
    directory = save_tiny_model(tmp_path, model_type, classifier=True)
    network, _ = load_pretrained_network(directory, head)
    expected = compute_reference_logits(network, SEQUENCES)
    engine = PackedEngine(InferenceBert(network), 64, EagerRunner)
    assert compute_deviation(engine.compute_logits(SEQUENCES), expected) < 1e-4
    assert compute_deviation(engine.compute_logits(SEQUENCES[3:4]), expected[3:4]) < 1e-4
    fp16_engine = PackedEngine(InferenceBert(network).half(), 64, EagerRunner)
    fp16_deviation = compute_deviation(fp16_engine.compute_logits(SEQUENCES), expected)
    assert fp16_deviation < fp16_engine.tolerance / 2


@pytest.mark.parametrize("lengths", [[33] * 70, [2] * 900, [64] * 13, [5, 64, 20] * 40])
def test_batches_that_pack_poorly_keep_their_order_across_buckets(bert_directory, lengths):
    network = load_network(bert_directory, "transformers")
    sequences = [
        [5 + (index * position) % 50 for position in range(1, length + 1)]
        for index, length in enumerate(lengths)
    ]
    actual = PackedEngine(InferenceBert(network), 64, DeferredRunner).compute_logits(sequences)
    assert compute_deviation(actual[::7], compute_reference_logits(network, sequences[::7])) < 1e-4


def test_the_packed_forward_pass_reads_no_values_so_it_can_be_captured(bert_directory):
    bert = InferenceBert(load_network(bert_directory, "transformers")).to("meta")
    grid = torch.zeros((4, 3, 64), dtype=torch.int32, device="meta")
    assert bert.forward_packed(grid).shape == (4 * SLOTS_PER_ROW, 5)


def test_the_packed_engine_is_selected_when_its_logits_match(bert_directory):
    assert select_engine(bert_directory, DeferredRunner).name == "packed-cpu-float16"


@pytest.mark.parametrize("faulty_bucket_size", [1, 4, 12])
def test_one_faulty_bucket_falls_back_to_the_torch_engine(bert_directory, faulty_bucket_size):
    class FaultyRunner(EagerRunner):
        def launch_grid(self, grid):
            logits = super().launch_grid(grid).result()
            return Pending(lambda: -logits if len(grid) == faulty_bucket_size else logits)

    assert select_engine(bert_directory, FaultyRunner).name == "torch-cpu-float32"


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((7, 5), ["packed"]), ((8, 0), ["fused", "packed"]), ((12, 0), ["fused", "packed"])],
)
def test_the_fused_engine_needs_compute_capability_8(capability, expected):
    assert list_packed_variants(capability) == expected


@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
def test_every_weight_is_freed_with_its_engine_by_reference_counting(tmp_path, model_type):
    directory = save_tiny_model(tmp_path, model_type, classifier=True)
    weight_references = []

    def load_tracked_network():
        network = load_network(directory, "transformers")
        weight_references.extend(map(weakref.ref, network.parameters()))
        return network

    gc.disable()
    try:
        engine = select_gpu_engine(load_tracked_network, 64, "cpu", EagerRunner)
        assert any(reference() is not None for reference in weight_references)
        del engine
        get_memory_releaser().wait_until_idle()
        assert sum(reference() is not None for reference in weight_references) == 0
    finally:
        gc.enable()


def test_a_failed_capture_falls_back_to_the_torch_engine(bert_directory):
    def fail_capture(*_):
        raise RuntimeError("capture failed")

    assert select_engine(bert_directory, fail_capture).name == "torch-cpu-float32"


def test_an_unsupported_architecture_uses_the_torch_engine(tmp_path):
    directory = save_tiny_model(tmp_path, "distilbert", classifier=True)
    assert select_engine(directory, EagerRunner).name == "torch-cpu-float32"


def test_running_out_of_memory_rejects_the_model_and_frees_it(bert_directory):
    weight_references = []

    def raise_out_of_memory(bert, *_):
        weight_references.append(weakref.ref(bert.word_embeddings.weight))
        raise torch.OutOfMemoryError

    with pytest.raises(SluglineError, match="out of memory") as caught:
        select_engine(bert_directory, raise_out_of_memory)
    assert caught.value  # the weights are freed even while the exception is alive
    assert weight_references[0]() is None
