"""Tiny Transformers models with random weights, and checkpoints made from them."""

import os
import random
import shutil
import string
import sys
from contextlib import nullcontext
from unittest import mock

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline_schemas.manifest import ModelSpec
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train
from tests.support.news import FILLER_WORDS, KEYWORDS, LABELS, make_headlines

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [word for words in [*KEYWORDS.values(), FILLER_WORDS] for word in words]
VOCABULARY = SPECIAL_TOKENS + sorted(
    {token for word in _WORDS for token in ([word] if word.isascii() else word)}
    | set(string.ascii_lowercase)
)
_BERT_SIZES = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
TINY_MODEL_SIZES = {
    "bert": _BERT_SIZES | {"intermediate_size": 128},
    "roberta": _BERT_SIZES | {"intermediate_size": 128},
    "xlm-roberta": _BERT_SIZES | {"intermediate_size": 128},
    "distilbert": {"dim": 64, "n_layers": 3, "n_heads": 4, "hidden_dim": 128},
    "xlnet": {"d_model": 64, "n_layer": 3, "n_head": 4, "d_head": 16, "d_inner": 128},
}
FAST_OVERRIDES = ["learning_rate=2e-3", "epochs=2", "mixed_precision=false"]
# With some seeds, two epochs on a few hundred rows leave a random transformer near chance.
CONVERGENCE_OVERRIDES = ["epochs=5", "patience=5", "learning_rate=1e-3"]
METHODS = ["bert-aux", "xlnet-mgcl", "roberta-dpcnn-rgru", "wga-bert", "att-cn-bilstm"]
SMALL_METHOD_OVERRIDES = [
    "head_width=32",
    "topics=8",
    "topics_per_text=2",
    "topic_sweeps=30",
    "layers=2",
]
# It limits `count_usable_cores`. A tiny model trains in less CPU time on one thread than on two.
CORE_LIMIT_VARIABLE = "LOKY_MAX_CPU_COUNT"
_NO_EXPORT_SCRIPT = """
from slugline.cli import main
from tests.support.models import disable_export
with disable_export():
    main()
"""
# It runs `slugline` under `disable_export`.
NO_EXPORT_COMMAND = [sys.executable, "-c", _NO_EXPORT_SCRIPT]


def save_tiny_model(directory, model_type="bert", *, classifier=False, tokenizer=True):
    """Save a tiny model with seeded random weights in `directory`, and return `directory`.

    As in bert-base-chinese, the tokenizer keeps case although its vocabulary has no upper case.
    """
    import torch
    import transformers

    torch.manual_seed(0)
    options = TINY_MODEL_SIZES[model_type] | {"vocab_size": len(VOCABULARY), "pad_token_id": 0}
    model_class = transformers.AutoModel
    if classifier:  # larger weights, so that the logits depend on the text
        options |= {"id2label": dict(enumerate(LABELS)), "initializer_range": 0.1}
        model_class = transformers.AutoModelForSequenceClassification
    model = model_class.from_config(transformers.AutoConfig.for_model(model_type, **options))
    for weight in model.parameters():
        if classifier and weight.ndim == 1:  # with zero biases, a missing bias would go unnoticed
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(directory)
    if tokenizer:
        token_ids = {token: token_id for token_id, token in enumerate(VOCABULARY)}
        transformers.BertTokenizer(vocab=token_ids, do_lower_case=False).save_pretrained(directory)
    return directory


def disable_export():
    """Return a context manager in which the ONNX export fails, so torch serves a transformer.

    An export takes longer than the training of a tiny model.
    """
    error = NotImplementedError("the test has disabled the export")
    return mock.patch("slugline_trainer.export.cpu_engine.export_onnx", side_effect=error)


def train_checkpoint(
    output_directory,
    rows,
    recipe,
    *overrides,
    backbone=None,
    progress=None,
    dev=None,
    device="cpu",
    export=True,
    **request_fields,
):
    """Train `recipe` with `FAST_OVERRIDES`, and return `output_directory`.

    If `progress` is given, a snapshot is saved after every step. Pass `export=False` unless the
    test depends on the ONNX graph. It uses one core, unless `CORE_LIMIT_VARIABLE` is set.
    """
    backbone_name = str(backbone) if backbone else None
    loaded_recipe = load_recipe(recipe, [*FAST_OVERRIDES, *overrides], backbone_name)
    settings = TrainerSettings(device=device, snapshot_seconds=0 if progress else 60)
    request = TrainingRequest(loaded_recipe, rows, dev, **request_fields)
    core_limit = {CORE_LIMIT_VARIABLE: os.environ.get(CORE_LIMIT_VARIABLE, "1")}
    with mock.patch.dict(os.environ, core_limit), nullcontext() if export else disable_export():
        train(request, output_directory, settings, progress or Progress())
    return output_directory


def train_method_checkpoint(output_directory, rows, method, backbone, *overrides, **request_fields):
    """Train a published method at a size small enough for a test; return `output_directory`."""
    backbone = None if method == "att-cn-bilstm" else backbone
    method_overrides = list(SMALL_METHOD_OVERRIDES)
    if method == "bert-aux":
        method_overrides += ["pair_epochs=1", "pair_learning_rate=2e-3"]
    if method == "att-cn-bilstm":
        method_overrides.append("epochs=4")
    return train_checkpoint(
        output_directory,
        rows,
        method,
        *method_overrides,
        *overrides,
        backbone=backbone,
        **request_fields,
    )


def measure_accuracy(directory):
    """Return the accuracy of the checkpoint in `directory` on 200 invented test headlines."""
    result = evaluate_model(Classifier(directory), make_headlines(200, seed=4), Progress())
    return result.metrics.accuracy


def copy_modified_checkpoint(source, output_directory, modify):
    """Copy the checkpoint `source`, call `modify` on the copy, and rewrite its manifest."""
    manifest = checkpoint.verify_checkpoint(source)
    shutil.copytree(source, output_directory)
    modify(output_directory)
    model = ModelSpec(**{name: getattr(manifest, name) for name in ModelSpec.model_fields})
    checkpoint.write_manifest(output_directory, model, manifest.metrics, manifest.provenance)
    return output_directory


def make_random_sequences(count, vocabulary_size=None):
    """Return `count` seeded token id sequences of mixed lengths, between [CLS] and [SEP]."""
    generator = random.Random(0)
    token_ids = range(5, vocabulary_size or len(VOCABULARY))
    return [
        [2, *generator.choices(token_ids, k=generator.choice([0, 3, 9, 9, 17, 40])), 3]
        for _ in range(count)
    ]


def compute_reference_logits(network, sequences):
    """Return the logits of plain Transformers, one sequence at a time, with no padding or mask."""
    import torch

    rows = []
    with torch.no_grad():
        for ids in sequences:
            output = network.model(torch.tensor([ids], device=network.model.device))[0]
            if hasattr(network, "head"):
                mean = output.mean(dim=1)
                output = network.head.linear(mean / mean.norm())
            rows.append(output)
    return torch.cat(rows).cpu().numpy()
