"""BERT-base outside Slugline. These peers run in the calling process, without the cost of Kafka."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic
from transformers import pipeline

from slugline import checkpoint
from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.onnx_engine import OnnxEngine
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.classifier.inputs.tokenizer import SubwordTokenizer
from slugline.classifier.networks.network import load_network
from slugline_trainer.export.onnx_graph import export_onnx

Labeller = Callable[[Sequence[str]], list[str]]


def create_pipeline_labeller(model: Path | str) -> Labeller:
    """Return a labeller that uses the documented Transformers pipeline, at batch size 32."""
    classify = pipeline("text-classification", model, device="cpu")
    return lambda texts: [
        prediction["label"]
        for prediction in classify([text.lower() for text in texts], batch_size=32)
    ]


def create_onnx_int8_labeller(checkpoint_directory: Path) -> Labeller:
    """Return a labeller with ONNX Runtime's quantizer, and Slugline's graph and batching."""
    with tempfile.TemporaryDirectory() as directory:
        fp32_path = Path(directory, "fp32.onnx")
        int8_path = Path(directory, "int8.onnx")
        onnx.save(
            export_onnx(
                load_network(
                    checkpoint_directory / checkpoint.TRANSFORMER_DIRECTORY, "transformers"
                )
            ),
            fp32_path,
        )
        quantize_dynamic(fp32_path, int8_path, ["MatMul"], per_channel=True, reduce_range=True)
        return create_engine_labeller(
            checkpoint_directory, OnnxEngine(int8_path, "int8", count_usable_cores())
        )


def create_torch_fp32_labeller(checkpoint_directory: Path) -> Labeller:
    """Return a labeller that runs the unquantized network in torch on the CPU."""
    network = load_network(checkpoint_directory / checkpoint.TRANSFORMER_DIRECTORY, "transformers")
    return create_engine_labeller(checkpoint_directory, TorchEngine(network, "cpu"))


def create_engine_labeller(checkpoint_directory: Path, engine: Engine) -> Labeller:
    """Return a labeller that runs only the checkpoint's transformer tier, on `engine`."""
    manifest = checkpoint.verify_checkpoint(checkpoint_directory)
    tier = manifest.transformer
    assert tier
    tokenize = SubwordTokenizer(
        checkpoint_directory / checkpoint.TOKENIZER_FILE, tier.max_tokens, lowercase=tier.lowercase
    )

    def predict_labels(texts: Sequence[str]) -> list[str]:
        logits = engine.compute_logits(tokenize(prepare_texts(texts, None, manifest.text)))
        return [manifest.labels[column] for column in logits.argmax(axis=1)]

    return predict_labels
