"""Choosing a pretrained model, and loading it with its tokenizer."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer
from transformers.utils.peft_utils import find_adapter_config_file

from slugline import checkpoint
from slugline.classifier.inputs.input_encoder import InputEncoder
from slugline.classifier.inputs.ngram_hashing import SCRIPTS, hash_ngrams
from slugline.classifier.networks.network import Network, load_network, load_pretrained_network
from slugline.classifier.networks.word_vectors import WordVectors
from slugline.classifier.tasks import Task, create_task
from slugline.errors import SluglineError, describe_error
from slugline_schemas.manifest import Architecture, HeadOptions, TransformerTier
from slugline_trainer.compression.layers import remove_layer_padding
from slugline_trainer.recipe import Recipe

BACKBONES_BY_SCRIPT = {
    "han": "google-bert/bert-base-chinese",
    "latin": "google-bert/bert-base-uncased",
}
MULTILINGUAL_BACKBONE = "google-bert/bert-base-multilingual-cased"
# The values of `problem_type` in a Transformers configuration.
SINGLE_LABEL_PROBLEM = "single_label_classification"
MULTI_LABEL_PROBLEM = "multi_label_classification"
SCRIPT_SAMPLE_SIZE = 5000
MIN_MONOLINGUAL_FRACTION = 0.9
# With no dropout at all, the two forward passes of a two-pass loss would be identical.
TWO_PASS_DROPOUT = 0.1
_ENCODER_WEIGHT_PATTERN = re.compile(r"\b(layers?\.\d+|embeddings?)\b")


@dataclass(frozen=True)
class Backbone:
    """A network, its description for the manifest, and the encoder of its input texts."""

    architecture: Architecture
    network: Network
    input_encoder: InputEncoder


def choose_default_backbone(texts: Sequence[str]) -> str:
    """Return the Hugging Face id of a BERT for the script of `texts`, or of a multilingual one."""
    script_indices = hash_ngrams(texts[:SCRIPT_SAMPLE_SIZE]).script_indices
    main_script_index = int(np.bincount(script_indices).argmax())
    if (script_indices == main_script_index).mean() < MIN_MONOLINGUAL_FRACTION:
        return MULTILINGUAL_BACKBONE
    return BACKBONES_BY_SCRIPT.get(SCRIPTS[main_script_index], MULTILINGUAL_BACKBONE)


def open_backbone(
    name: str, recipe: Recipe, labels: Sequence[str], task: Task, directory: Path
) -> Backbone:
    """Load the encoder `name` with a new head, and save its tokenizer in checkpoint `directory`.

    `name` is a local directory or a Hugging Face id, which may block for a download.
    Raises `SluglineError` if the model or its tokenizer is missing or incomplete.
    """
    torch.manual_seed(recipe.seed)
    with _translate_load_errors(name):
        _reject_adapter(name)
        network, missing_weights = load_pretrained_network(
            name,
            recipe.head,
            recipe,
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            problem_type=MULTI_LABEL_PROBLEM if task.is_multi_label else SINGLE_LABEL_PROBLEM,
            ignore_mismatched_sizes=True,
        )
        whole_words = isinstance(network.model, WordVectors)
        if whole_words:
            lowercase = True
        else:
            lowercase = _needs_lowercasing(_copy_tokenizer(name, network, directory))
    for weight_name in missing_weights:
        if _ENCODER_WEIGHT_PATTERN.search(weight_name):
            raise SluglineError(f"{name} has no weights for {weight_name}. Give a complete model.")
    _set_dropout(network, recipe)
    if recipe.layers is not None and not whole_words:
        _keep_layers(network, recipe.layers)
    remove_layer_padding(network)
    return _build_backbone(name, recipe, network, directory, lowercase=lowercase)


def open_classifier(name: str, recipe: Recipe, directory: Path) -> tuple[Backbone, Task]:
    """Load the trained Transformers classifier `name` unchanged, and return it with its task.

    Saves its tokenizer in the checkpoint `directory`. Raises `SluglineError` if `name` cannot be
    loaded, or is not a trained classifier of two or more labels.
    """
    with _translate_load_errors(name):
        _reject_adapter(name)
        network, missing_weights = load_pretrained_network(name, "transformers")
        _copy_tokenizer(name, network, directory)
    if missing_weights:
        raise SluglineError(
            f"{name} is not a trained classifier: it has no weights for {missing_weights[0]}. "
            "Train on it with `slugline train --backbone`."
        )
    label_count, problem_type = network.config.num_labels, network.config.problem_type
    if label_count < 2 or problem_type not in (None, SINGLE_LABEL_PROBLEM, MULTI_LABEL_PROBLEM):
        raise SluglineError(
            f"{name} has num_labels={label_count} and problem_type={problem_type!r}. "
            "Import a classifier of two or more labels."
        )
    remove_layer_padding(network)
    task = create_task(is_multi_label=problem_type == MULTI_LABEL_PROBLEM)
    return _build_backbone(name, recipe, network, directory, lowercase=False), task


def reopen_backbone(
    source_directory: Path, tier: TransformerTier, recipe: Recipe, directory: Path
) -> Backbone:
    """Load the trained `tier` of the checkpoint in `source_directory`, to train it further.

    Copies its tokenizer to the checkpoint `directory`.
    """
    network_directory = source_directory / checkpoint.TRANSFORMER_DIRECTORY
    shutil.copytree(
        network_directory,
        directory / checkpoint.TRANSFORMER_DIRECTORY,
        ignore=shutil.ignore_patterns("*.safetensors"),
    )
    network = load_network(network_directory, tier.head, tier.head_options)
    remove_layer_padding(network)
    _set_dropout(network, recipe)
    architecture = Architecture(**dict(tier))
    return Backbone(architecture, network, InputEncoder(directory, architecture))


def clamp_max_tokens(network: Network, max_tokens: int) -> int:
    """Return `max_tokens`, lowered if `network` has too few position embeddings for it."""
    # RoBERTa's first two positions are not usable, and XLNet has no limit.
    position_count = getattr(network.config, "max_position_embeddings", -1)
    return min(max_tokens, position_count - 2) if position_count > 0 else max_tokens


def _build_backbone(
    name: str, recipe: Recipe, network: Network, directory: Path, *, lowercase: bool
) -> Backbone:
    architecture = Architecture(
        # A checkpoint is copied to other machines, so it records no local path.
        backbone=Path(name).resolve().name if Path(name).is_dir() else name,
        head=recipe.head,
        head_options=HeadOptions(**dict(recipe)),
        max_tokens=clamp_max_tokens(network, recipe.max_tokens),
        lowercase=lowercase,
        whole_words=isinstance(network.model, WordVectors),
    )
    return Backbone(architecture, network, InputEncoder(directory, architecture))


@contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    """Raise any failure to load the model `name` as a `SluglineError`."""
    try:
        yield
    except SluglineError:
        raise
    except Exception as error:
        raise SluglineError(
            f"Cannot open the model {name}: {describe_error(error)}. Give a Hugging Face id that "
            "this machine can download, or a directory with the model and its tokenizer "
            "(see --backbone)."
        ) from error


def _reject_adapter(name: str) -> None:
    """Raise `SluglineError` if the model `name` has a PEFT adapter, which loading would ignore."""
    if find_adapter_config_file(name):
        raise SluglineError(
            f"{name} holds a PEFT adapter, which would not be applied. "
            "Merge it with merge_and_unload(), and save the result in a new directory."
        )


def _copy_tokenizer(name: str, network: Network, directory: Path) -> Any:
    """Save the tokenizer of `name` in `directory`, check that it fits `network`, and return it."""
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    tokenizer.save_pretrained(directory / checkpoint.TRANSFORMER_DIRECTORY)
    # With no vocabulary file, Transformers builds a tokenizer of the special tokens alone.
    is_empty = len(tokenizer) <= len(tokenizer.all_special_tokens) + 2
    if is_empty or not (directory / checkpoint.TOKENIZER_FILE).exists():
        raise SluglineError(f"{name} has no fast tokenizer. Save one beside the model.")
    embedding_count = network.model.get_input_embeddings().num_embeddings
    if len(tokenizer) > embedding_count:
        raise SluglineError(
            f"{name} has a tokenizer of {len(tokenizer):,} tokens, but only {embedding_count:,} "
            "embeddings. Save the model's own tokenizer beside it."
        )
    if getattr(network.config, "pad_token_id", None) is None:
        raise SluglineError(f"{name} has no padding token. Set pad_token_id in its config.json.")
    return tokenizer


def _needs_lowercasing(tokenizer: Any) -> bool:
    """Return True if `tokenizer` keeps case but has no upper-case tokens.

    bert-base-chinese is such a tokenizer: without lowercasing, `NBA` would be an unknown token.
    """
    upper_case_unknowns = tokenizer("N B A")["input_ids"].count(tokenizer.unk_token_id)
    lower_case_unknowns = tokenizer("n b a")["input_ids"].count(tokenizer.unk_token_id)
    return bool(upper_case_unknowns > lower_case_unknowns)


def _set_dropout(network: Network, recipe: Recipe) -> None:
    """Apply `recipe.dropout` to the encoder, and ensure some dropout for a two-pass loss."""
    layers = [module for module in network.model.modules() if isinstance(module, torch.nn.Dropout)]
    if recipe.dropout is not None:
        for layer in layers:
            layer.p = recipe.dropout
    if recipe.takes_two_passes and not any(layer.p for layer in layers):
        for layer in layers:
            layer.p = TWO_PASS_DROPOUT


def _keep_layers(network: Network, layers: int | list[int]) -> None:
    """Remove all encoder layers except the first `layers`, or those whose indices it lists."""
    layer_count = network.config.num_hidden_layers
    indices = list(range(min(layers, layer_count))) if isinstance(layers, int) else layers
    if max(indices) >= layer_count or len(set(indices)) < len(indices):
        raise SluglineError(
            f"The backbone has layers 0 to {layer_count - 1}; got layers={layers}. "
            "Name only those layers, each at most once."
        )
    for name, module in network.model.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == layer_count:
            kept_layers = torch.nn.ModuleList(module[index] for index in indices)
            network.model.set_submodule(name, kept_layers)
            break
    network.config.num_hidden_layers = len(indices)
    if layer_types := getattr(network.config, "layer_types", None):
        network.config.layer_types = [layer_types[index] for index in indices]
