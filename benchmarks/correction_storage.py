"""Measure the CPU time of storing one more correction, as the stored corrections grow."""

import argparse
import tempfile
import time

from slugline.registry.registry import Registry
from slugline.settings import Settings
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from slugline_schemas.manifest import Manifest, Provenance, TextPreparation
from slugline_trainer.corrections.tracker import CorrectionTracker

STORED_COUNTS = (1000, 10_000, 100_000)
SAMPLE_COUNT = 256


def make_batch(number: int) -> CorrectionBatch:
    """Return a batch of one correction, which is the worst case for the number of files."""
    correction = StoredCorrection(title=f"Headline number {number}", label=["sports"])
    return CorrectionBatch(corrections=[correction])


def measure_stored_count(settings: Settings, stored_count: int) -> tuple[float, float]:
    """Fill the store; return the CPU seconds of a trainer's startup, and of one more correction."""
    registry = Registry(settings)
    journal = registry.corrections
    for number in range(journal.get_last_number(), stored_count):
        journal.append_record(make_batch(number))
    manifest = Manifest.model_construct(
        version="20000101-00000000",
        labels=["sports", "finance"],
        text=TextPreparation(),
        provenance=Provenance(recipe={}),
    )
    tracker = CorrectionTracker(Registry(settings))
    start_time = time.process_time()
    tracker.get_status(manifest)
    loaded_time = time.process_time()
    for number in range(stored_count, stored_count + SAMPLE_COUNT):
        journal.append_record(make_batch(number))
        tracker.get_status(manifest)
    return loaded_time - start_time, (time.process_time() - loaded_time) / SAMPLE_COUNT


def main() -> None:
    """Run the benchmark on a temporary local store."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", help="where to create the temporary store")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().directory) as directory:
        settings = Settings(store={"url": directory})
        for stored_count in STORED_COUNTS:
            startup_seconds, correction_seconds = measure_stored_count(settings, stored_count)
            print(
                f"{stored_count:>7,} stored: {correction_seconds * 1000:.2f} ms for one more, "
                f"{startup_seconds:.2f} s at startup",
                flush=True,
            )


if __name__ == "__main__":
    main()
