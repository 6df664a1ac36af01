"""The optimizations of a training step leave its mathematics unchanged."""

import pytest
import torch

from slugline.classifier.networks.network import load_pretrained_network
from slugline_trainer.transformer.step_optimizations import FastDropout, skip_unused_tokens
from tests.support.models import make_random_sequences, save_tiny_model


@pytest.mark.parametrize("model_type", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("head", ["transformers", "sentence", "mean", "dpcnn-rgru"])
def test_skipping_unused_tokens_keeps_the_gradients(tmp_path, model_type, head):
    directory = save_tiny_model(tmp_path, model_type, classifier=True, tokenizer=False)
    network, _ = load_pretrained_network(directory, head)
    batch = network.pad_batch(make_random_sequences(4))

    def compute_gradients():
        loss = network(*batch).square().sum()
        return torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)

    with skip_unused_tokens(network):
        actual = compute_gradients()
    torch.testing.assert_close(actual, compute_gradients(), atol=1e-4, rtol=1e-3)


def test_fast_dropout_is_unbiased_and_follows_the_seed():
    dropout, ones = FastDropout(0.2), torch.ones(301, 333)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones), first)
    assert torch.equal(dropout.eval()(ones), ones)
