"""A smoke test of the one benchmark that needs no data set."""

import json
import sys

from benchmarks import gpu
from tests.support.models import disable_export


def test_the_gpu_benchmark_runs_with_no_gpu_broker_or_download(monkeypatch, capsys):
    flags = "--device cpu --layers 1 --hidden-size 64 --rows 16 --swaps 1 --processes 1"
    monkeypatch.setattr(sys, "argv", ["gpu", *flags.split()])
    with disable_export():
        gpu.main()
    results = json.loads(capsys.readouterr().out)
    assert results["engine"] == "packed-cpu-float16"
    assert results["finite"]
