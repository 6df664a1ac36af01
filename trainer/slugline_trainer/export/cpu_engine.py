"""Choose the fastest CPU engine that preserves a network's accuracy, and write its graph."""

from dataclasses import dataclass
from pathlib import Path

import onnx
import structlog

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.onnx_engine import OnnxEngine
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.classifier.self_test import check_self_test_logits, compute_deviation
from slugline.classifier.tasks import Task
from slugline.errors import ModelError, describe_error
from slugline_schemas.manifest import CpuEngine
from slugline_trainer.export.onnx_graph import export_onnx
from slugline_trainer.export.quantization import quantize_graph

MIN_INT8_AGREEMENT = 0.95
MAX_EXPECTED_ACCURACY_DROP = 0.002
# The rest of the self-test's tolerance is reserved for the arithmetic of other CPUs.
MAX_TOLERANCE_FRACTION = 0.5

log = structlog.get_logger()


@dataclass(frozen=True)
class CpuEngineChoice:
    """A loaded engine and its name in the manifest. `int8_agreement` is None if not measured."""

    name: CpuEngine
    engine: Engine
    int8_agreement: float | None = None


def choose_cpu_engine(
    network: Network,
    graph_path: Path,
    sample: TokenIds,
    reference_logits: FloatArray,
    self_test_indices: IntArray,
    task: Task,
    allow_int8: bool,
) -> CpuEngineChoice:
    """Return the first of ONNX int8, ONNX fp32 and torch that reproduces `reference_logits`.

    `reference_logits` are the fp32 logits of `sample`, and `self_test_indices` are the rows that
    the self-test will use. The chosen graph is written to `graph_path`; torch leaves no file there.
    Each rejected engine is logged as a warning.
    """
    # The exporter and ONNX Runtime each raise many exception types with no common base.
    try:
        model = export_onnx(network)
        onnx.save(model, graph_path)
    except Exception as error:
        return _fall_back_to_torch(network, graph_path, error)

    agreement = None
    if allow_int8:
        int8_path = graph_path.with_suffix(".int8")
        try:
            quantize_graph(model)
            int8_path.write_bytes(model.SerializeToString())
            engine = OnnxEngine(int8_path, "int8", count_usable_cores())
            logits = engine.compute_logits(sample)
            agreement, accuracy_drop = measure_int8_degradation(logits, reference_logits, task)
            deviation = compute_deviation(
                logits[self_test_indices], reference_logits[self_test_indices]
            )
            _check_int8_limits(agreement, accuracy_drop, deviation / engine.tolerance)
            int8_path.replace(graph_path)
            return CpuEngineChoice("int8", engine, agreement)
        except Exception as error:
            int8_path.unlink(missing_ok=True)
            log.warning("int8 was rejected, so the model stays fp32", cause=describe_error(error))

    try:
        engine = OnnxEngine(graph_path, "fp32", count_usable_cores())
        check_self_test_logits(
            engine.name,
            engine.compute_logits(sample),
            reference_logits.tolist(),
            engine.tolerance * MAX_TOLERANCE_FRACTION,
        )
    except Exception as error:
        return _fall_back_to_torch(network, graph_path, error)
    return CpuEngineChoice("fp32", engine, agreement)


def measure_int8_degradation(
    int8_logits: FloatArray, fp32_logits: FloatArray, task: Task
) -> tuple[float, float]:
    """Return the fraction of rows whose labels agree, and the expected accuracy drop.

    The drop is estimated from the fp32 probabilities, so it needs no targets, and exchanging two
    labels that were nearly tied adds almost nothing to it.
    """
    fp32_probabilities = task.compute_probabilities(fp32_logits)
    fp32_labels = task.predict_labels(fp32_probabilities)
    int8_labels = task.predict_labels(task.compute_probabilities(int8_logits))
    agreement = (int8_labels == fp32_labels).all(axis=1).mean()
    fp32_confidence = task.compute_confidence(fp32_probabilities)
    accuracy_drops = fp32_confidence - task.compute_likelihood(fp32_probabilities, int8_labels)
    return float(agreement), float(accuracy_drops.mean())


def _check_int8_limits(agreement: float, accuracy_drop: float, tolerance_fraction: float) -> None:
    """Raise ModelError if any measurement is NaN or outside its limit."""
    is_acceptable = (
        agreement >= MIN_INT8_AGREEMENT
        and accuracy_drop <= MAX_EXPECTED_ACCURACY_DROP
        and tolerance_fraction <= MAX_TOLERANCE_FRACTION
    )
    if not is_acceptable:
        raise ModelError(
            f"agreement {agreement:.3f} (minimum {MIN_INT8_AGREEMENT}), "
            f"expected accuracy drop {accuracy_drop:.4f} (maximum {MAX_EXPECTED_ACCURACY_DROP}), "
            f"self-test tolerance used {tolerance_fraction:.2f} (maximum {MAX_TOLERANCE_FRACTION})"
        )


def _fall_back_to_torch(network: Network, graph_path: Path, error: Exception) -> CpuEngineChoice:
    """Log `error`, delete the graph if there is one, and return the torch engine."""
    log.warning(
        "This network does not export to ONNX, so a CPU will run it in torch",
        # The exporter wraps the actual error in one with several lines of generic advice.
        cause=describe_error(error.__cause__ or error),
    )
    graph_path.unlink(missing_ok=True)
    return CpuEngineChoice("torch", TorchEngine(network, "cpu"))
