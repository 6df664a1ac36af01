"""Training in two CPU processes that torchrun starts."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from slugline import checkpoint
from tests.support.models import FAST_OVERRIDES, measure_accuracy, train_checkpoint
from tests.support.news import make_headlines, write_tsv

ROWS = make_headlines(300)


def train_in_two_processes(directory, backbone, recipe, *overrides, extra_options=()):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "slugline", "train"]
    options = [
        "--out",
        directory / "out",
        "--recipe",
        recipe,
        "--backbone",
        backbone,
        "--device=cpu",
        *extra_options,
    ]
    options += [f"--set={override}" for override in (*FAST_OVERRIDES, *overrides)]
    command = [*launcher, write_tsv(directory / "data.tsv", ROWS), *options]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output(command, env=environment, text=True, timeout=400)
    assert output.count("Version ") == 1
    return directory / "out"


def test_two_processes_give_the_same_weights_as_one(tmp_path, backbone):
    overrides = ["dropout=0", "learning_rate=1e-3", "batch_size=7"]
    distributed = train_in_two_processes(tmp_path, backbone, "transformer", *overrides)
    single = train_checkpoint(
        tmp_path / "alone", ROWS, "transformer", *overrides, backbone=backbone, export=False
    )
    actual, expected = (
        load_file(directory / "transformer/model.safetensors")
        for directory in (distributed, single)
    )
    for name in actual:
        if "key.bias" not in name:  # its gradient is only rounding, which Adam magnifies
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)
    histories = [
        checkpoint.verify_checkpoint(directory).provenance.history
        for directory in (distributed, single)
    ]
    assert histories[0][-1].dev_accuracy == histories[1][-1].dev_accuracy
    assert [point.loss for point in histories[0]] == pytest.approx(
        [point.loss for point in histories[1]], rel=1e-3
    )


def test_two_processes_train_both_stages_and_a_two_pass_loss(tmp_path, backbone):
    assert (
        measure_accuracy(
            train_in_two_processes(tmp_path, backbone, "xlnet-mgcl", "pair_epochs=1", "epochs=3")
        )
        > 0.9
    )


def test_two_processes_take_two_passes_under_the_standard_head_and_then_compress(
    tmp_path, backbone
):
    dev_file = write_tsv(tmp_path / "dev.tsv", make_headlines(600, seed=8))
    overrides = ["r_drop_weight=1", "epochs=1", "compression_epochs=1"]
    overrides += ["compression_sizes=[0.3]", "compression_max_loss=1"]
    directory = train_in_two_processes(
        tmp_path, backbone, "transformer", *overrides, extra_options=["--dev", dev_file]
    )
    weights = load_file(directory / "transformer/model.safetensors")
    assert len(weights["bert.encoder.layer.0.intermediate.dense.bias"]) < 128
