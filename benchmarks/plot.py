"""Plot accuracy against throughput, from the reports of the other benchmarks."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.bench import BenchmarkContext

OUTPUT_PATH = Path(__file__).parents[1] / "docs/accuracy-throughput.png"
SLUGLINE_COLOR = "#0b6bcb"
PEER_COLOR = "#6b7280"


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    throughput, int8, curve = (
        json.loads((context.work_directory / f"{name}.json").read_text())
        for name in ("throughput", "int8", "curve")
    )
    quality = {name: metrics["accuracy"] for name, metrics in throughput["quality"].items()}
    # A system that was timed on part of the test set is plotted at its model's accuracy on all.
    points = [
        ("stock pipeline", "Transformers\npipeline", int8["fp32_accuracy"], PEER_COLOR, (0, -26)),
        ("quix streams", "Quix\nStreams", int8["fp32_accuracy"], PEER_COLOR, (0, -26)),
        ("onnx int8", "ONNX Runtime\nint8", quality["onnx int8"], PEER_COLOR, (24, -28)),
        ("fasttext", "fastText", quality["fasttext"], PEER_COLOR, (0, -15)),
        ("bert-base worker", "Slugline,\nBERT-base", int8["accuracy"], SLUGLINE_COLOR, (0, 9)),
        ("default", "Slugline, default", quality["default"], SLUGLINE_COLOR, (22, 9)),
        ("ngram", "Slugline, ngram", quality["ngram"], SLUGLINE_COLOR, (-14, -15)),
    ]
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    curve_points = curve["points"].values()
    axes.plot(
        [point["rate"][0] for point in curve_points],
        [100 * point["accuracy"] for point in curve_points],
        ".--",
        color=SLUGLINE_COLOR,
        alpha=0.4,
        label="default as max_loss varies (without Kafka)",
    )
    for key, name, accuracy, color, offset in points:
        position = (throughput[key]["rate"][0], 100 * accuracy)
        axes.scatter(*position, color=color, s=50, zorder=3)
        axes.annotate(name, position, offset, textcoords="offset points", ha="center", color=color)
    axes.set(xscale="log", xlabel="Headlines a second, on two CPU cores", ylabel="Accuracy (%)")
    axes.set_title("THUCNews titles, 10,000 test headlines", loc="left")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.1, 0.16)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(OUTPUT_PATH, dpi=120)


if __name__ == "__main__":
    main()
