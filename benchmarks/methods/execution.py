"""Training and scoring each run in a process of its own, and timing the finished models."""

import argparse
import json
import multiprocessing
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import (
    BenchmarkContext,
    describe_hardware,
    measure_rate,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.methods.plan import RUNS, SHORT_SCHEDULE_DEV_ROW_COUNT, TrainingRun
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.devices import choose_device
from slugline.evaluation.result import evaluate_model
from slugline.logs import configure_logs
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline_trainer.export.workspace import get_workspace_path
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train

CHECKPOINT_DIRECTORY = "checkpoints"
SNAPSHOT_SECONDS = 300
TIMED_ROWS_PER_THREAD = 64


def get_result_path(context: BenchmarkContext, run: TrainingRun) -> Path:
    """Return the file of `run`'s metrics and predictions. The tables need no other file."""
    return context.work_directory / f"{run.key}.json"


def execute_run(context: BenchmarkContext, arguments: argparse.Namespace, run: TrainingRun) -> bool:
    """Train and score `run` in a child process, unless it has a result. Return True on success."""
    if not get_result_path(context, run).exists():
        process = multiprocessing.get_context("spawn").Process(
            target=_train_and_score, args=(context, arguments, run)
        )
        process.start()
        process.join()
        outcome = f"failed; see {run.key}.log" if process.exitcode else "is done"
        print(f"{time.strftime('%X')} {run.key} {outcome}", file=sys.stderr, flush=True)
    return get_result_path(context, run).exists()


def measure_serving_rates(context: BenchmarkContext, thread_count: int) -> dict[str, Any]:
    """Return each finished thucnews model's CPU rate, and its ratio to the plain transformer's."""
    rows = context.read_rows("thucnews", "test")[: TIMED_ROWS_PER_THREAD * thread_count]
    directories = {
        run.key: _get_checkpoint_path(context, run)
        for run in RUNS
        if run.part in ("thucnews", "words") and not run.overrides
    }
    models = {
        key: Classifier(directory, device="cpu", threads=thread_count)
        for key, directory in directories.items()
        if directory.exists()
    }
    rates = run_interleaved(
        {key: partial(measure_rate, model.classify, rows) for key, model in models.items()}
    )
    return {
        key: {
            "engine": models[key].engine_name,
            "rate": summarize_values(round_rates),
            "over_plain": summarize_ratios(round_rates, rates[RUNS[0].key]),
        }
        for key, round_rates in rates.items()
    } | {"threads": thread_count}


def _get_checkpoint_path(context: BenchmarkContext, run: TrainingRun) -> Path:
    return context.work_directory / CHECKPOINT_DIRECTORY / run.key


def _train_and_score(
    context: BenchmarkContext, arguments: argparse.Namespace, run: TrainingRun
) -> None:
    """Write `run`'s result, with this process's output redirected to the run's log file."""
    with (context.work_directory / f"{run.key}.log").open("a") as log_file:
        os.dup2(log_file.fileno(), sys.stdout.fileno())
        os.dup2(log_file.fileno(), sys.stderr.fileno())
    configure_logs("info")
    directory = _get_checkpoint_path(context, run)
    overrides = [] if arguments.paper_settings else run.list_short_schedule()
    overrides += [*run.overrides, *arguments.overrides]
    minutes = None
    if not directory.exists():
        is_resumed = get_workspace_path(directory).exists()
        request = _build_request(context, arguments, run, overrides)
        start_time = time.perf_counter()
        train(request, directory, TrainerSettings(snapshot_seconds=SNAPSHOT_SECONDS), Progress())
        minutes = None if is_resumed else (time.perf_counter() - start_time) / 60
    rows = run.read_rows(context, "test")[: arguments.rows]
    evaluation = evaluate_model(Classifier(directory), rows, Progress())
    result = {
        "hardware": f"{describe_hardware()}. {choose_device('auto').reason}",
        "jobs": arguments.jobs,
        "backbone": evaluation.manifest.transformer and evaluation.manifest.transformer.backbone,
        "overrides": dict(override.split("=", 1) for override in overrides),
        "minutes": minutes,
        "metrics": evaluation.metrics.model_dump(),
        "labels": evaluation.column_labels,
        "predictions": [np.flatnonzero(row).tolist() for row in evaluation.predictions],
        "targets": [np.flatnonzero(row).tolist() for row in evaluation.targets],
    }
    get_result_path(context, run).write_text(json.dumps(result, separators=(",", ":")))


def _build_request(
    context: BenchmarkContext, arguments: argparse.Namespace, run: TrainingRun, overrides: list[str]
) -> TrainingRequest:
    backbone = None
    if run.is_pretrained and not arguments.own_backbones:
        is_english = run.data_set == "reuters"
        backbone = arguments.english_backbone if is_english else arguments.chinese_backbone
    dev_rows = run.read_rows(context, "dev")[: arguments.rows]
    return TrainingRequest(
        load_recipe(run.recipe, overrides, backbone),
        run.read_rows(context, "train")[: arguments.rows],
        dev_rows if arguments.paper_settings else dev_rows[:SHORT_SCHEDULE_DEV_ROW_COUNT],
    )
