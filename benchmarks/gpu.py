"""Compare the GPU engine with Transformers. Weights are random, so nothing is downloaded.

Random weights run at the same speed as trained ones. To check that the benchmark runs on a machine
with no GPU, use `--device cpu --layers 1 --hidden-size 64 --rows 64 --swaps 2`.
"""

import argparse
import gc
import json
import multiprocessing
import random
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch
import transformers

from benchmarks.bench import (
    describe_hardware,
    measure_rate,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.device_memory import get_memory_releaser
from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.gpu_selection import select_gpu_engine
from slugline.classifier.engines.packed_engine import EagerRunner
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.tokenizer import SubwordTokenizer
from slugline.classifier.networks.network import Network, load_network
from slugline.logs import configure_logs
from slugline.process.garbage_collection import reduce_collection_frequency
from slugline.progress import Progress
from slugline.serving.batch_size import MAX_BATCH_SIZE
from slugline.tables.rows import Row
from slugline_trainer.importer import import_classifier
from slugline_trainer.recipe import load_recipe

CHARACTERS = [chr(code) for code in range(0x4E00, 0x4E00 + 20_000)]
MAX_TOKENS = 64


def make_random_headlines(count: int) -> list[str]:
    """Return texts that average 19.6 tokens with the two special tokens, as thucnews does."""
    generator = random.Random(0)
    lengths = (max(4, round(generator.gauss(17.6, 3.5))) for _ in range(count))
    return ["".join(generator.choices(CHARACTERS, k=length)) for length in lengths]


def create_random_checkpoint(directory: Path, layer_count: int, hidden_size: int) -> Path:
    """Import a BERT with random weights under `directory`, and return the checkpoint."""
    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CHARACTERS]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=layer_count,
        hidden_size=hidden_size,
        intermediate_size=4 * hidden_size,
        num_attention_heads=hidden_size // 64,
        num_labels=10,
        initializer_range=0.04,
    )
    transformers.BertForSequenceClassification(config).save_pretrained(directory / "source")
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory / "source")
    recipe = load_recipe("transformer", ["int8=false"])
    output_directory = directory / "checkpoint"
    import_classifier(
        str(directory / "source"),
        output_directory,
        recipe,
        [],
        make_random_headlines(16),
        Progress(),
    )
    return output_directory


def wrap_in_batches(
    function: Callable[[Any], Any], batch_size: int = MAX_BATCH_SIZE
) -> Callable[[Any], list[Any]]:
    """Return a function that applies `function` to each batch of a list, and lists the results."""
    return lambda items: [
        function(items[start : start + batch_size]) for start in range(0, len(items), batch_size)
    ]


def prepare_sorted_measurement(
    network: Network, sequences: list[list[int]], batch_size: int
) -> Callable[[], float]:
    """Return a function that measures Transformers' best-case rate on `sequences`.

    The batches are sorted, padded and copied to the device before the timing starts.
    """
    batches = wrap_in_batches(network.pad_batch, batch_size)(sorted(sequences, key=len))

    @torch.no_grad()
    def measure() -> float:
        start_time = time.perf_counter()
        torch.cat([network(ids, mask).argmax(dim=1) for ids, mask in batches]).cpu()
        return len(sequences) / (time.perf_counter() - start_time)

    return measure


def measure_engine_rate(
    engine: Engine, sequences: list[list[int]], batch_size: int = MAX_BATCH_SIZE
) -> float:
    """Return the sequences per second that `engine` scores in batches of `batch_size`.

    As in a worker, two batches are in flight, except when `batch_size` is 1, to measure latency.
    """
    batches = wrap_in_batches(TokenBatch.from_sequences, batch_size)(sequences)
    max_in_flight = 1 if batch_size == 1 else 2
    in_flight = []
    start_time = time.perf_counter()
    for batch in batches:
        in_flight.append(engine.submit(batch))
        if len(in_flight) == max_in_flight:
            in_flight.pop(0).result()
    for pending_logits in in_flight:
        pending_logits.result()
    return len(sequences) / (time.perf_counter() - start_time)


@cache
def _load_process_classifier(directory: Path, device: Any) -> Classifier:
    reduce_collection_frequency()
    return Classifier(directory, device=device, threads=1)


def _classify_to_json(directory: Path, device: str, texts: list[str]) -> int:
    """Do the work of one `worker --processes` process for a batch, except for Kafka."""
    return sum(
        len(orjson.dumps(result))
        for result in _load_process_classifier(directory, device).classify(texts)
    )


def measure_swap_memory(
    build_engine: Callable[[], Engine], sequences: list[list[int]], count: int
) -> list[float]:
    """Swap engines `count` times under load, and return the reserved GPU memory (MB) after each."""
    live_engine = build_engine()
    stop_event = threading.Event()
    reserved_mb = []

    def score_until_stopped() -> None:
        while not stop_event.is_set():
            live_engine.compute_logits(sequences)

    thread = threading.Thread(target=score_until_stopped)
    thread.start()
    try:
        for _ in range(count):
            live_engine = build_engine()
            get_memory_releaser().wait_until_idle()
            reserved_mb.append(torch.cuda.memory_reserved() / 2**20)
        assert thread.is_alive()
    finally:
        stop_event.set()
    return reserved_mb


def run_benchmark(directory: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return all the measurements for the checkpoint in `directory`."""
    device = arguments.device
    on_gpu = device == "cuda"
    texts = make_random_headlines(arguments.rows)
    rows = [Row(0, text) for text in texts]
    sequences = SubwordTokenizer(
        directory / "transformer/tokenizer.json", MAX_TOKENS, lowercase=False
    )(texts)
    load_model = partial(load_network, directory / "transformer", "transformers")
    build_engine = partial(select_gpu_engine, load_model, MAX_TOKENS, device)
    if not on_gpu:
        build_engine = partial(build_engine, EagerRunner)
    engine = build_engine()
    eager = load_model().to(device, torch.bfloat16)
    compiled = load_model().to(device, torch.bfloat16)
    if on_gpu:
        compiled.compile(dynamic=True)
    pipeline = transformers.pipeline(
        "text-classification", directory / "transformer", device=device, dtype=torch.bfloat16
    )
    pipeline_rows = rows[: len(rows) // 16]
    unbatched_sequences = sequences[: max(len(rows) // 64, 1)][:500]
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        arguments.processes,
        spawn_context,
        initializer=_load_process_classifier,
        initargs=(directory, device),
    ) as pool:

        def classify_in_processes(texts: list[str]) -> None:
            batches = wrap_in_batches(list)(texts)
            list(pool.map(partial(_classify_to_json, directory, device), batches))

        measurements = {
            "engine": partial(measure_engine_rate, engine, sequences, len(sequences)),
            "engine, a worker's batches": partial(measure_engine_rate, engine, sequences),
            "engine, batches of 256": partial(
                measure_engine_rate, engine, sequences[: len(pipeline_rows) * 4], 256
            ),
            "pipeline": partial(measure_rate, partial(pipeline, batch_size=128), pipeline_rows),
            "sorted eager": prepare_sorted_measurement(eager, sequences, 1024),
            "sorted compiled": prepare_sorted_measurement(compiled, sequences, 1024),
            "processes": partial(measure_rate, classify_in_processes, rows * arguments.processes),
            "engine, one at a time": partial(measure_engine_rate, engine, unbatched_sequences, 1),
            "eager, one at a time": partial(
                measure_engine_rate,
                TorchEngine(eager, device, torch.bfloat16),
                unbatched_sequences,
                1,
            ),
        }
        for warm_up in measurements.values():
            warm_up()
        rates = run_interleaved(measurements)
    best_peer_rates = np.max(
        [rates[name] for name in ("pipeline", "sorted eager", "sorted compiled")], axis=0
    )
    engine_logits = engine.compute_logits(sequences[:10_000])
    fp32_logits = TorchEngine(load_model(), device, torch.float32).compute_logits(
        sequences[:10_000]
    )
    del eager, compiled, pipeline, measurements
    gc.collect()
    reserved_mb = measure_swap_memory(build_engine, sequences[:MAX_BATCH_SIZE], arguments.swaps)
    gpu_name = torch.cuda.get_device_name() if on_gpu else "no GPU"
    return {
        "hardware": f"{gpu_name}; {describe_hardware()}",
        "engine": engine.name,
        "rates": {name: summarize_values(round_rates) for name, round_rates in rates.items()},
        "engine_over_best_peer": summarize_ratios(rates["engine"], best_peer_rates),
        "in_a_workers_batches": summarize_ratios(
            rates["engine, a worker's batches"], best_peer_rates
        ),
        "processes_over_pipeline": summarize_ratios(rates["processes"], rates["pipeline"]),
        "one_headline_ms": summarize_values(
            [1000 / rate for rate in rates["engine, one at a time"]]
        ),
        "one_headline_over_eager": summarize_ratios(
            rates["engine, one at a time"], rates["eager, one at a time"]
        ),
        "agreement_with_fp32": float(
            (engine_logits.argmax(axis=1) == fp32_logits.argmax(axis=1)).mean()
        ),
        "distinct_labels": len(set(fp32_logits.argmax(axis=1))),
        "finite": bool(np.isfinite(engine_logits).all()),
        "mb_after_each_swap": reserved_mb,
    }


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--hidden-size", type=int, default=768, help="a multiple of 64")
    parser.add_argument("--rows", type=int, default=65_536)
    parser.add_argument("--swaps", type=int, default=50)
    parser.add_argument("--processes", type=int, default=min(6, count_usable_cores()))
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    configure_logs("warning")
    with tempfile.TemporaryDirectory() as directory:
        checkpoint_directory = create_random_checkpoint(
            Path(directory), arguments.layers, arguments.hidden_size
        )
        print(json.dumps(run_benchmark(checkpoint_directory, arguments), indent=1))


if __name__ == "__main__":
    main()
