"""The transformer tier: fitting a backbone, and exporting it to the checkpoint directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import structlog
import torch

from slugline import checkpoint
from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.devices import choose_device, count_usable_cores
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.tokenizer import SubwordTokenizer
from slugline.classifier.networks.network import EncoderWithHead
from slugline.classifier.ngram_model import NgramModel
from slugline.errors import SluglineError
from slugline.evaluation.fingerprints import prepare_row_texts
from slugline.progress import Progress
from slugline.settings import Device
from slugline_schemas.manifest import SelfTestCase, TrainingPoint, TransformerTier
from slugline_trainer.compression.compressor import Compressor
from slugline_trainer.compression.layers import pad_pruned_layers
from slugline_trainer.data.splits import Dataset, Examples
from slugline_trainer.export.calibration import fit_temperature
from slugline_trainer.export.checkpoint_builder import (
    CheckpointBuilder,
    ExportedTransformer,
    select_self_test_indices,
)
from slugline_trainer.export.cpu_engine import choose_cpu_engine
from slugline_trainer.methods.pairs import PairObjective, tokenize_pairs
from slugline_trainer.recipe import Recipe, TrainingRequest
from slugline_trainer.transformer.backbone import Backbone, clamp_max_tokens
from slugline_trainer.transformer.distributed import open_stage_runner
from slugline_trainer.transformer.fine_tuning import Stage, plan_stage
from slugline_trainer.transformer.frozen_encoder import fit_linear_head
from slugline_trainer.transformer.incremental import plan_update, run_update
from slugline_trainer.transformer.initialization import initialize_backbone
from slugline_trainer.transformer.objective import (
    ClassificationObjective,
    TokenizedExamples,
)
from slugline_trainer.transformer.snapshot import SnapshotStore
from slugline_trainer.transformer.teacher import SCORING_CHUNK_ROWS, compute_teacher_logits

TOKENIZING_CHUNK_ROWS = 8192

log = structlog.get_logger()


class TransformerTierFit(NamedTuple):
    """The outputs of `fit_transformer_tier`."""

    backbone: Backbone
    history: list[TrainingPoint]
    update_count: int = 0
    """The number of updates since the transformer was last trained anew, including this one."""


def fit_transformer_tier(
    builder: CheckpointBuilder,
    request: TrainingRequest,
    dataset: Dataset,
    sampling_probabilities: FloatArray | None,
    device_setting: Device,
    snapshots: SnapshotStore,
    ngram_model: NgramModel | None = None,
) -> TransformerTierFit:
    """Train the recipe's backbone, or update that of `request.warm_start`.

    `sampling_probabilities` is the probability that an epoch includes each training row; None
    includes every row. Compression judges each size by its blend with `ngram_model`, if given.
    Raises `SluglineError` if training diverges or runs out of GPU memory.
    """
    recipe, progress = builder.recipe, builder.progress
    device_choice = choose_device(device_setting)
    device = device_choice.device
    log.info("Selected the device", device=device, reason=device_choice.reason)
    torch.set_num_threads(count_usable_cores())
    if sampling_probabilities is None:
        sampling_probabilities = np.ones(len(dataset.train))
    with _translate_memory_error(recipe):
        # A full training that was interrupted is resumed, not replaced.
        if request.warm_start and not snapshots.has_snapshot():
            update = plan_update(builder, request, dataset.train, sampling_probabilities)
            if update:
                backbone, history = run_update(builder, update, device, snapshots)
                update_count = request.warm_start.manifest.provenance.update_count + 1
                return TransformerTierFit(backbone, history, update_count)

        teacher_logits = None
        if request.teacher:
            teacher_logits = compute_teacher_logits(
                request.teacher, dataset, device_setting, progress
            )
        # Unlabelled rows contribute their bodies even if the labelled rows have none.
        unlabelled_preparation = builder.text_preparation.model_copy(update={"body": recipe.body})
        unlabelled_texts = sorted(prepare_row_texts(request.unlabelled, unlabelled_preparation))
        backbone = initialize_backbone(builder, dataset.train, unlabelled_texts)
        train = _tokenize_examples(backbone, dataset.train, progress)
        if recipe.frozen:
            assert isinstance(backbone.network, EncoderWithHead)
            fit_linear_head(backbone.network, train, dataset.task, device, progress)
            return TransformerTierFit(backbone, [])

        stages = []
        if recipe.pair_epochs:
            stages.append(_plan_pair_stage(builder, backbone, dataset, sampling_probabilities))
        dev = _tokenize_examples(backbone, dataset.dev, progress)
        objective = ClassificationObjective(
            backbone.network, dataset.task, train, dev, recipe, teacher_logits
        )
        stages.append(plan_stage(len(stages), objective, sampling_probabilities, recipe))
        with open_stage_runner(recipe, device, snapshots, progress) as runner:
            for stage in stages:
                runner.run_stage(stage)
            backbone = Compressor(builder, backbone, ngram_model, device).compress_backbone(
                runner, stages[-1], sampling_probabilities, unlabelled_texts
            )
        return TransformerTierFit(backbone, runner.history)


@contextmanager
def _translate_memory_error(recipe: Recipe) -> Iterator[None]:
    """Raise a lack of GPU memory as a `SluglineError`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise SluglineError(
            f"Training ran out of GPU memory with batch_size={recipe.batch_size}. "
            "Free the GPU's memory, or lower it with --set batch_size=N."
        ) from None


def export_transformer(builder: CheckpointBuilder, backbone: Backbone) -> ExportedTransformer:
    """Save the weights and the CPU graph in the checkpoint, and score the dev rows on the CPU.

    Raises `SluglineError` if the network's logits are not finite.
    """
    dev, progress = builder.dev, builder.progress
    progress.report("Exporting for the CPU")
    reference_engine = TorchEngine(backbone.network, "cpu")
    candidate_texts = builder.self_test_texts
    candidate_logits = reference_engine.compute_logits(backbone.input_encoder(candidate_texts))
    self_test_texts = [candidate_texts[i] for i in select_self_test_indices(candidate_logits)]
    sample_sequences = backbone.input_encoder(self_test_texts + builder.sample_texts)
    reference_logits = reference_engine.compute_logits(sample_sequences)
    if not np.isfinite(reference_logits).all():
        raise SluglineError(
            f"The model {backbone.architecture.backbone} returns NaN or infinite logits. "
            "Use a model with valid weights."
        )
    self_test_indices = np.arange(len(self_test_texts))
    pad_pruned_layers(backbone.network).save(builder.directory / checkpoint.TRANSFORMER_DIRECTORY)
    choice = choose_cpu_engine(
        backbone.network,
        builder.directory / checkpoint.GRAPH_FILE,
        sample_sequences,
        reference_logits,
        self_test_indices,
        builder.task,
        builder.recipe.int8,
    )
    # The empty first chunk gives the result its shape when there are no dev rows.
    logit_chunks = [reference_logits[:0]]
    for chunk in progress.iterate_slices("Calibrating", len(dev), SCORING_CHUNK_ROWS):
        logit_chunks.append(choice.engine.compute_logits(backbone.input_encoder(dev.texts[chunk])))
    dev_logits = np.concatenate(logit_chunks)
    tier = TransformerTier(
        **dict(backbone.architecture),
        cpu_engine=choice.name,
        int8_agreement=choice.int8_agreement,
        temperature=fit_temperature(dev_logits, dev.targets, builder.task),
    )
    self_test_cases = [
        SelfTestCase(text=self_test_texts[index], transformer=reference_logits[index].tolist())
        for index in self_test_indices
    ]
    return ExportedTransformer(tier, dev_logits, self_test_cases)


def _tokenize_examples(
    backbone: Backbone, examples: Examples, progress: Progress
) -> TokenizedExamples:
    chunks = progress.iterate_slices("Tokenizing", len(examples), TOKENIZING_CHUNK_ROWS)
    sequences = [ids for chunk in chunks for ids in backbone.input_encoder(examples.texts[chunk])]
    return TokenizedExamples(sequences, examples.targets)


def _plan_pair_stage(
    builder: CheckpointBuilder,
    backbone: Backbone,
    dataset: Dataset,
    sampling_probabilities: FloatArray,
) -> Stage:
    """Return the first stage, which learns whether two texts have a label in common."""
    recipe, architecture = builder.recipe, backbone.architecture
    builder.progress.report("Sampling pairs")
    tokenizer = SubwordTokenizer(
        builder.directory / checkpoint.TOKENIZER_FILE,
        clamp_max_tokens(backbone.network, 2 * architecture.max_tokens),
        lowercase=architecture.lowercase,
    )
    objective = PairObjective(
        backbone.network,
        tokenize_pairs(dataset.train, tokenizer, recipe.seed),
        tokenize_pairs(dataset.dev, tokenizer, recipe.seed),
    )
    pair_recipe = recipe.model_copy(
        update={"epochs": recipe.pair_epochs, "learning_rate": recipe.pair_learning_rate}
    )
    # Each training row has two pairs.
    return plan_stage(0, objective, np.repeat(sampling_probabilities, 2), pair_recipe)
