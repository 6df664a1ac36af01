"""Compare this checkout with another installation of Slugline, across a hot swap.

Each worker labels the thucnews test split from Kafka to Kafka with a `default` checkpoint, and is
swapped to a copy of that checkpoint while it does.
"""

import hashlib
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import environ
from pathlib import Path
from typing import Any

import orjson

from benchmarks.bench import (
    BenchmarkContext,
    create_parser,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.streaming import audit_results, measure_drain_rate, open_deployment
from slugline.checkpoint import MANIFEST_FILE
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import wait_until

SWAP_AFTER_RESULT_COUNT = 500


def copy_as_new_version(source: Path, destination: Path) -> None:
    """Copy a checkpoint with another creation time, and so another version, in its own format."""
    shutil.copytree(source, destination)
    fields = orjson.loads((source / MANIFEST_FILE).read_bytes())
    date = fields.pop("version")[:8]
    fields["created_at"] = f"{date[:4]}-{date[4:6]}-{date[6:]}T00:00:00Z"
    digest = hashlib.sha256(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)).hexdigest()
    fields["version"] = f"{date}-{digest[:8]}"
    (destination / MANIFEST_FILE).write_bytes(orjson.dumps(fields))


def measure_across_swap(
    stack: Stack, executable: Path, checkpoint: Path, rows: list[Row], audits: list[dict[str, Any]]
) -> float:
    """Return the rate of `executable`'s worker on `rows`, and append its audit to `audits`."""
    with open_deployment(stack) as deployment, ThreadPoolExecutor(1) as pool:

        def run_command(*arguments: str | Path) -> str:
            env = environ | deployment.env
            return subprocess.check_output([executable, *arguments], env=env, text=True).strip()

        def swap_during_backlog(version: str) -> None:
            count_results = partial(deployment.count_records, deployment.output_topic)
            wait_until(lambda: count_results() > SWAP_AFTER_RESULT_COUNT)
            run_command("promote", version, "--force")

        copy_as_new_version(checkpoint, deployment.directory / "copy")
        second_version = run_command("publish", deployment.directory / "copy")
        run_command("promote", checkpoint)
        worker = deployment.start_service("worker", program=[executable]).wait_until_ready()
        swap = pool.submit(swap_during_backlog, second_version)
        rate = measure_drain_rate(deployment, worker, rows)
        swap.result()
        results = deployment.read_values(deployment.output_topic)
        (status,) = orjson.loads(run_command("status", "--json"))["workers"]
        versions = Counter(result["model_version"] for result in results)
        audits.append(
            audit_results(deployment, rows) | {"engine": status["engine"], "by_version": versions}
        )
    return rate


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument(
        "baseline", type=Path, help="the other installation's `slugline` executable"
    )
    parser.add_argument("baseline_checkpoint", type=Path, help="the checkpoint that it serves")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    rows = context.read_rows("thucnews", "test")
    systems = {
        "candidate": (
            Path(sys.executable).with_name("slugline"),
            context.get_checkpoint("thucnews"),
        ),
        "baseline": (arguments.baseline, arguments.baseline_checkpoint),
    }
    audits: dict[str, list[dict[str, Any]]] = {name: [] for name in systems}
    with open_local_stack(Settings()) as stack:
        rates = run_interleaved(
            {
                name: partial(measure_across_swap, stack, *system, rows, audits[name])
                for name, system in systems.items()
            }
        )
    results = {
        "rates": {name: summarize_values(values) for name, values in rates.items()},
        "candidate_over_baseline": summarize_ratios(rates["candidate"], rates["baseline"]),
        "audits": audits,
    }
    context.write_report("upgrade", results)


if __name__ == "__main__":
    main()
