"""Compare the five published methods with plain fine-tuning, at full depth, in Markdown.

Finished runs are stored in WORK/methods and unfinished runs resume, so it can be stopped at any
time. After changing a recipe or an option, use another WORK. The parts are thucnews, six, toutiao,
reuters, words, topics and speed. `--only tables` prints the stored results and runs nothing.
"""

import argparse
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.bench import BenchmarkContext, create_parser
from benchmarks.methods.execution import execute_run, get_result_path, measure_serving_rates
from benchmarks.methods.plan import RUNS
from benchmarks.methods.tables import format_tables
from benchmarks.topics import compare_topic_models
from slugline.classifier.engines.devices import count_usable_cores

MAX_DEFAULT_JOB_COUNT = 12


def parse_arguments() -> argparse.Namespace:
    """Return the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--chinese-backbone", default="google-bert/bert-base-chinese")
    parser.add_argument("--english-backbone", default="google-bert/bert-base-uncased")
    parser.add_argument("--own-backbones", action="store_true", help="each paper's, not BERT")
    parser.add_argument(
        "--paper-settings", action="store_true", help="each paper's epochs, batch size and rates"
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(MAX_DEFAULT_JOB_COUNT, count_usable_cores()),
        help="parallel runs, which share the GPU if there is one; each needs up to 5 GB of it",
    )
    parser.add_argument("--rows", type=int, help="truncate every split, for a quick trial")
    parser.add_argument(
        "--set", action="append", default=[], dest="overrides", help="KEY=VALUE for every recipe"
    )
    return parser.parse_args()


def main() -> None:
    """Run the benchmark. Exit with an error, after printing the tables, if any run failed."""
    arguments = parse_arguments()
    arguments.work /= "methods"
    context = BenchmarkContext.from_arguments(arguments)
    core_count = count_usable_cores()
    cores_per_job = str(math.ceil(core_count / arguments.jobs))
    os.environ.update(LOKY_MAX_CPU_COUNT=cores_per_job, OMP_NUM_THREADS=cores_per_job)
    runs = [run for run in RUNS if context.is_selected(run.part)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        successes = list(pool.map(partial(execute_run, context, arguments), runs))
    if context.is_selected("topics") and not (context.work_directory / "topics.json").exists():
        headlines_path = context.data_directory / "abc/headlines.txt"
        context.write_report("topics", compare_topic_models(headlines_path))
    if context.is_selected("speed") and get_result_path(context, RUNS[0]).exists():
        context.write_report("speed", measure_serving_rates(context, core_count))
    print(format_tables(context))
    if not all(successes):
        sys.exit(f"{successes.count(False)} runs failed. See the logs in {context.work_directory}.")


if __name__ == "__main__":
    main()
