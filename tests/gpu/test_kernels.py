"""Runs the Triton kernels in Triton's interpreter, which needs no GPU."""

import os
import subprocess
import sys

import pytest

from tests.support.models import save_tiny_model

# It runs in a subprocess, because Triton reads TRITON_INTERPRET when a kernel is defined.
SCRIPT = """import sys
from slugline.classifier.engines.inference_bert import InferenceBert
from slugline.classifier.engines.kernels import FusedLayout
from slugline.classifier.engines.packed_engine import EagerRunner, PackedEngine
from slugline.classifier.networks.network import load_network
from slugline.classifier.self_test import compute_deviation
from tests.support.models import compute_reference_logits, make_random_sequences
network = load_network(sys.argv[1], "transformers")
sequences = make_random_sequences(4)
engine = PackedEngine(InferenceBert(network, FusedLayout), 64, EagerRunner)
expected = compute_reference_logits(network, sequences)
print(compute_deviation(engine.compute_logits(sequences), expected))"""


def test_the_kernels_match_transformers(tmp_path, pytestconfig):
    pytest.importorskip("triton", reason="torch includes Triton only where it supports a GPU")
    command = [sys.executable, "-c", SCRIPT, save_tiny_model(tmp_path, classifier=True)]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    deviation = float(subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath))
    assert deviation < 1e-4
