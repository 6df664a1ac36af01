"""Time every command and HTTP endpoint, and print a Markdown table.

The model is `ngram`, so that a transformer does not hide the interface's own time. The parts for
`--only` are `small` and `large`.
"""

import statistics

from benchmarks.bench import BenchmarkContext
from benchmarks.interfaces import commands, endpoints
from benchmarks.interfaces.scenario import Scenario, Size
from benchmarks.streaming import open_deployment
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings

SIZES = {"small": Size(1000, 3), "large": Size(100_000, 100)}


def measure_durations(context: BenchmarkContext, stack: Stack, size: Size) -> dict[str, float]:
    """Return the median seconds of each command and endpoint on a new deployment of `size`."""
    with open_deployment(stack) as deployment:
        scenario = Scenario(context, deployment, size, context.get_checkpoint("ngram"))
        scenario.fill_store()
        commands.time_file_commands(scenario)
        commands.time_release_commands(scenario)
        commands.time_kafka_commands(scenario)
        commands.time_correction_commands(scenario)
        endpoints.time_serve_endpoints(scenario)
        endpoints.time_console_endpoints(scenario)
        scenario.time_command("prune")
    return {name: statistics.median(values) for name, values in scenario.seconds.items()}


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    with open_local_stack(Settings()) as stack:
        durations = {
            name: measure_durations(context, stack, size)
            for name, size in SIZES.items()
            if context.is_selected(name)
        }
    context.write_report("interfaces", durations)
    print("| Seconds |", " | ".join(durations), "|\n|---" + "|---" * len(durations) + "|")
    for name in next(iter(durations.values())):
        print(f"| {name} |", " | ".join(f"{part[name]:.3f}" for part in durations.values()), "|")


if __name__ == "__main__":
    main()
