"""Arguments and options that several commands take, as annotations for their parameters.

Unless an option names its flag, Typer derives the flag from the command's parameter name.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

# Input files. The options for reading them are in `read_options`.
LabelledFile = Annotated[
    Path,
    Argument(help="The labelled headlines: a table, a JSON file, a directory or an archive."),
]

# Training. `training._read_training_request` reads these.
OutputDirectory = Annotated[Path, Option("--out", help="Write the checkpoint to this directory.")]
DevFile = Annotated[
    Path | None,
    Option(
        help="Calibrate and score the model on these labelled headlines, without training on them."
    ),
]
TrainingFile = Annotated[
    Path,
    Argument(
        help="The headlines: a table, a JSON file, a directory or an archive. They need labels, "
        "unless --taxonomy is given."
    ),
]
TaxonomyName = Annotated[
    str | None,
    Option(
        "--taxonomy",
        metavar="FILE_OR_NAME",
        help="Take the labels from this taxonomy, which is a table or `news`, and also learn from "
        "the rows that have no label.",
    ),
]
IgnoreLabels = Annotated[
    bool,
    Option("--ignore-labels", help="With --taxonomy, read every row of the data as unlabelled."),
]
RecipeName = Annotated[
    str | None,
    Option(
        "--recipe",
        help="Train with this recipe: default, transformer, ngram, starter, taxonomy, "
        "bert-aux, xlnet-mgcl, roberta-dpcnn-rgru, wga-bert, att-cn-bilstm, or the path of a "
        "TOML file. Without it, mostly unlabelled data uses taxonomy, and other data default.",
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        help="Start from this backbone instead of the recipe's: a Hugging Face id, a directory, "
        "or word2vec."
    ),
]
RecipeOverrides = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Override a recipe key. This option can be repeated."
    ),
]
Teacher = Annotated[
    str | None,
    Option(help="Distil from this model, given as a checkpoint directory or a version."),
]
UnlabelledFile = Annotated[
    Path | None,
    Option(help="Also use the texts in this file for word vectors, a topic model or compression."),
]

# Running a model.
Device = Annotated[str | None, Option(help="Run on this device: auto, cpu or cuda.")]
MaxLoss = Annotated[
    float | None,
    Option(
        help="Allow a cascade this accuracy drop in exchange for speed. For example, 0.002 is "
        "0.2 percentage points."
    ),
]
ModelReference = Annotated[
    str, Argument(help="The model, given as a version in the store or a checkpoint directory.")
]

# Releases.
Force = Annotated[
    bool,
    Option("--force", help="Skip the gate and accept any labels. The release is marked as forced."),
]
AcceptLabels = Annotated[
    bool,
    Option(
        "--accept-labels",
        help="Allow labels to be added or removed. The gate's other rules still apply.",
    ),
]
Reason = Annotated[
    str | None, Option(help="Record this reason with the release, for `slugline history`.")
]
WaitForJob = Annotated[
    bool, Option("--wait", help="Wait for the job to finish, and print its version.")
]

# Output.
JsonOutput = Annotated[bool, Option("--json", help="Print the output as JSON.")]
