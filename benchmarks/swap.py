"""Compare BERT-base's accuracy in int8 and fp32, and audit a swap in the middle of a stream."""

from collections import Counter

from benchmarks.bench import BenchmarkContext, compute_accuracy
from benchmarks.peers.in_process import create_torch_fp32_labeller
from benchmarks.streaming import audit_results, open_deployment, start_worker
from slugline.classifier.classifier import Classifier
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from tests.support.deployment import wait_until

UNBATCHED_ROW_COUNT = 500


def compare_int8_with_fp32(context: BenchmarkContext) -> None:
    """Report both accuracies, and how many int8 labels change outside a batch."""
    test_rows = context.read_rows("thucnews", "test")
    texts = [row.text for row in test_rows]
    model = Classifier(context.get_checkpoint("bert-base"), device="cpu")
    results = model.classify(texts)
    int8_labels = [result["label"] for result in results]
    fp32_labels = create_torch_fp32_labeller(context.get_checkpoint("bert-base"))(texts)
    least_confident = sorted(results, key=lambda result: result["confidence"])[:UNBATCHED_ROW_COUNT]
    report = {
        "engine": model.engine_name,
        "accuracy": compute_accuracy(int8_labels, test_rows),
        "fp32_accuracy": compute_accuracy(fp32_labels, test_rows),
        "agreement": sum(
            int8_label == fp32_label
            for int8_label, fp32_label in zip(int8_labels, fp32_labels, strict=True)
        )
        / len(test_rows),
        f"changed_alone_of_the_{UNBATCHED_ROW_COUNT}_least_sure": sum(
            model.classify([result["title"]])[0]["label"] != result["label"]
            for result in least_confident
        ),
    }
    context.write_report("int8", report)


def audit_swap(context: BenchmarkContext) -> None:
    """Swap models during a backlog, and count missing, repeated and misattributed results."""
    test_rows = context.read_rows("thucnews", "test")
    directories = [context.get_checkpoint("bert-base"), context.get_checkpoint("thucnews")]
    with open_local_stack(Settings()) as stack, open_deployment(stack) as deployment:
        start_worker(deployment, directories[0])
        second_version = deployment.publish_checkpoint(directories[1])
        deployment.send_headlines(test_rows)
        wait_until(
            lambda: deployment.count_records(deployment.output_topic) > len(test_rows) * 0.4, 600
        )
        deployment.run_cli("promote", second_version, "--force", "--wait")
        wait_until(lambda: deployment.count_committed() == len(test_rows), 600)
        report = audit_results(deployment, test_rows)
        results = deployment.read_values(deployment.output_topic)
    # The two models agree on most labels, so the confidence identifies which one scored a record.
    wrong_version_count = 0
    for model in (Classifier(directory, device="cpu") for directory in directories):
        published = [result for result in results if result["model_version"] == model.version]
        recomputed = model.classify([result["title"] for result in published])
        wrong_version_count += sum(
            actual["label"] != expected["label"]
            or abs(actual["confidence"] - expected["confidence"]) > 2e-4
            for actual, expected in zip(published, recomputed, strict=True)
        )
    versions = Counter(result["model_version"] for result in results)
    context.write_report("swap", report | {"by_version": versions, "misnamed": wrong_version_count})


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    if context.is_selected("swap"):
        audit_swap(context)
    if context.is_selected("int8"):
        compare_int8_with_fp32(context)


if __name__ == "__main__":
    main()
