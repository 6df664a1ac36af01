"""Which models the benchmark trains, on which rows, and with which recipe keys."""

from dataclasses import dataclass

from benchmarks.bench import BenchmarkContext
from slugline.tables.rows import Row

SIX_LABELS = ("finance", "stocks", "science", "society", "politics", "entertainment")
# The short schedule keeps the last weights, so the dev rows serve only for calibration.
SHORT_SCHEDULE_DEV_ROW_COUNT = 1000
# Larger batches and fewer epochs than the papers' need a higher learning rate. `judge_every`
# exceeds the step count, so no run stops before its learning rate has decayed.
SHORT_SCHEDULE = ("batch_size=64", "epochs=2", "learning_rate=5e-5", "judge_every=1000000")
SHORT_SCHEDULE_BY_RECIPE = {
    "bert-aux": ("pair_epochs=1", "pair_learning_rate=4e-5"),
    "wga-bert": ("topic_sweeps=100",),
    "att-cn-bilstm": ("batch_size=128", "epochs=3"),
}
SHORT_SCHEDULE_BY_PART = {"toutiao": ("epochs=4",), "reuters": ("batch_size=32", "epochs=6")}


@dataclass(frozen=True)
class TrainingRun:
    """One training, which is the row `name` in the table of `part`."""

    part: str
    name: str
    recipe: str
    overrides: tuple[str, ...] = ()
    published_result: str = ""
    """The paper's figure, which is for the paper's own backbone and split."""

    @property
    def key(self) -> str:
        """The name of this run's checkpoint directory, and the stem of its other files."""
        return f"{self.part}-{self.name}"

    @property
    def data_set(self) -> str:
        """The name of the data set's directory."""
        return self.part if self.part in ("toutiao", "reuters") else "thucnews"

    @property
    def is_pretrained(self) -> bool:
        """True if the recipe fine-tunes a pretrained encoder."""
        return self.recipe not in ("ngram", "att-cn-bilstm")

    def list_short_schedule(self) -> list[str]:
        """Return the overrides that shorten this run. A later one replaces an earlier one."""
        return [
            *SHORT_SCHEDULE,
            *SHORT_SCHEDULE_BY_RECIPE.get(self.recipe, ()),
            *SHORT_SCHEDULE_BY_PART.get(self.part, ()),
        ]

    def read_rows(self, context: BenchmarkContext, split: str) -> list[Row]:
        """Return the shuffled rows of one split of this run's data."""
        rows = context.read_rows(self.data_set, split)
        return [row for row in rows if self.part != "six" or row.labels[0] in SIX_LABELS]


# The first run of each part is the baseline of that part's paired intervals.
RUNS = (
    TrainingRun("thucnews", "transformer", "transformer", (), "accuracy 94.53"),
    TrainingRun("thucnews", "bert-aux", "bert-aux", (), "accuracy 94.76, top-3 97.73"),
    TrainingRun("thucnews", "xlnet-mgcl", "xlnet-mgcl"),
    TrainingRun("thucnews", "roberta-dpcnn-rgru", "roberta-dpcnn-rgru", (), "F1 96.98"),
    TrainingRun("thucnews", "wga-bert", "wga-bert"),
    TrainingRun("thucnews", "ngram", "ngram"),
    TrainingRun("six", "transformer", "transformer"),
    TrainingRun("six", "xlnet-mgcl", "xlnet-mgcl", (), "F1 93.88"),
    TrainingRun("toutiao", "transformer", "transformer"),
    TrainingRun("toutiao", "xlnet-mgcl", "xlnet-mgcl", (), "F1 90.08, on six of the classes"),
    # The plain head learns at the rate of wga-bert's, so that only the architecture differs.
    TrainingRun(
        "reuters", "transformer", "transformer", ("label_smoothing=0", "head_learning_rate=1e-3")
    ),
    TrainingRun("reuters", "wga-bert", "wga-bert"),
    TrainingRun("reuters", "ngram", "ngram"),
    TrainingRun("words", "att-cn-bilstm", "att-cn-bilstm"),
    TrainingRun("words", "convolution-only", "att-cn-bilstm", ("recurrence=false",), "8.2 lower"),
    TrainingRun("words", "bilstm-only", "att-cn-bilstm", ("convolution=false",), "3.5 lower"),
    # Shows how far the seed alone moves the accuracy.
    TrainingRun("thucnews", "transformer-seed-1", "transformer", ("seed=1",)),
)
