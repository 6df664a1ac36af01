"""`slugline demo`: train, stream, reject an invalid record, retrain and swap, on one machine."""

import itertools
import os
import select
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing

import orjson
from rich.console import Console

from slugline.client import Client
from slugline.errors import SluglineError
from slugline.feeds.writer import HeadlineWriter
from slugline.kafka.records import Record
from slugline.kafka.tail import tail_topics
from slugline.local.demo_data import DemoData, FeedDemoData
from slugline.local.servers import find_free_ports
from slugline.local.stack import Stack, open_local_stack
from slugline.process.child_process import ChildProcess
from slugline.progress import Progress, show_progress
from slugline.registry.job_wait import raise_if_unsuccessful
from slugline.settings import ENVIRONMENT_PREFIX, Settings
from slugline.terminal import escape_control_characters, format_result
from slugline_schemas.jobs import JobState
from slugline_trainer.recipe import TrainingRequest, load_recipe

HEADLINES_PER_SECOND = 2
RECORDS_BEFORE_INVALID_RECORD = 4
RECORDS_BEFORE_RETRAINING = 6
MIN_RESULTS_AFTER_SWAP = 6
RESULT_TIMEOUT_SECONDS = 120
CONSOLE_MINUTES = 5

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def run_demo(settings: Settings, data: DemoData | FeedDemoData, min_stream_seconds: float) -> None:
    """Start Kafka, Redis, a trainer, a worker and a console, run the `Demo`, and stop them.

    Only `cache_dir` is taken from `settings`, and Slugline's environment variables are removed from
    this process, so the demo cannot affect a real deployment.
    """
    for name in list(os.environ):
        if name.startswith(ENVIRONMENT_PREFIX):
            del os.environ[name]
    settings = Settings(cache_dir=settings.cache_dir)
    _print_message("Starting Apache Kafka and Redis on this machine.")
    with ExitStack() as cleanup:
        stack = cleanup.enter_context(open_local_stack(settings))
        (console_port,) = find_free_ports(1)
        services = {}
        for name, *flags in (["trainer"], ["worker"], ["console", "--port", str(console_port)]):
            services[name] = _start_service(name, flags, stack)
            cleanup.callback(services[name].stop)
        console_url = f"http://127.0.0.1:{console_port}"
        _print_message(f"Watch and review at {console_url}", "bold green")
        settings = stack.override_settings(settings)
        writer = cleanup.enter_context(closing(HeadlineWriter(settings)))
        demo = Demo(settings, services, writer, console_url)
        if isinstance(data, FeedDemoData):
            demo.label_feed(data, min_stream_seconds)
            next_step = "`slugline sample`, and `slugline train --taxonomy` with your own sections"
        else:
            demo.show_swap(data, min_stream_seconds)
            next_step = (
                "`slugline demo --feed URL` with your own feed, `slugline demo --data FILE` with "
                "your own labelled headlines, or `slugline train`"
            )
        _print_message("Stopping.")
    _print_message("For more time in the console, run `slugline demo --seconds 600`.")
    _print_message(f"Next: {next_step}.")


class Demo:
    """The demo's steps. `services` are the running processes, by name.

    A step raises `SluglineError` if a service exits, a training fails, or a result does not arrive.
    """

    def __init__(
        self,
        settings: Settings,
        services: dict[str, ChildProcess],
        writer: HeadlineWriter,
        console_url: str | None = None,
    ) -> None:
        self._kafka = settings.kafka
        self._services = services
        self._writer = writer
        self._client = Client(settings)
        self._result_counts_by_version: Counter[str] = Counter()
        self._dead_letter_count = 0
        self._console_url = console_url
        self._console_deadline: float | None = None

    def show_swap(self, data: DemoData, min_seconds: float) -> None:
        """Train a first version, stream headlines until a second replaces it, and print totals."""
        rows = data.first_training_rows
        _print_message(f"Training a `starter` model on {len(rows):,} rows of {data.source}.")
        _print_message(
            "The starter is for trying things out: it learns fast, and is not very accurate."
        )
        self._train_first_version(TrainingRequest(load_recipe("starter"), rows))
        self._stream_headlines(data, min_seconds)
        self._print_totals()

    def label_feed(self, data: FeedDemoData, min_seconds: float) -> None:
        """Train on a feed's items, print a result for each, and keep serving for `min_seconds`."""
        rows = data.request.rows
        _print_message(
            f"Learning the `news` taxonomy from its descriptions and {len(rows):,} items of "
            f"{data.source}."
        )
        _print_message(
            "No item has a true label, so the accuracy is unknown. More items make a better model."
        )
        self._train_first_version(data.request)
        _print_message("Sending the items through Kafka. A question mark means uncertain.")
        self._writer.send_rows(rows)
        start_time = time.monotonic()
        for _ in self._follow_results():
            if time.monotonic() - start_time >= min_seconds and self._poll_console_timeout():
                break
        self._print_totals()

    def _train_first_version(self, request: TrainingRequest) -> None:
        """Submit the first training job, and show its progress until it finishes."""
        _print_message("The first run downloads its encoder (about 480 MB).", "dim")
        with show_progress() as progress:

            def report_progress(_fraction: float, line: str) -> None:
                self._check_services()
                progress.report(line)

            job_id = self._submit_training(request).id
            self._client.wait_for_job(job_id, progress=Progress(report_progress))

    def _stream_headlines(self, data: DemoData, min_seconds: float) -> None:
        """Send one record at a time and print its result, until the swap and for `min_seconds`."""
        _print_message("Streaming other headlines through Kafka. A question mark means uncertain.")
        rows = itertools.cycle(data.stream_rows)
        start_time = last_send_time = time.monotonic()
        second_job: JobState | None = None
        for _ in self._follow_results():
            now = time.monotonic()
            if second_job:
                raise_if_unsuccessful(self._client.get_job(second_job.id))
            is_complete = self._has_shown_swap() and now - start_time >= min_seconds
            if is_complete and self._poll_console_timeout():
                return
            if now - last_send_time < 1 / HEADLINES_PER_SECOND:
                continue
            last_send_time = now
            if self._writer.sent_count == RECORDS_BEFORE_INVALID_RECORD:
                _print_message("Sending one invalid record.")
                self._writer.send_values([b'{"title": "cut off in the mi'])
                continue
            if self._writer.sent_count == RECORDS_BEFORE_RETRAINING:
                request = TrainingRequest(load_recipe("starter"), data.second_training_rows)
                _print_message(
                    f"Meanwhile, training a second version on {len(request.rows):,} rows."
                )
                second_job = self._submit_training(request)
            self._writer.send_values([self._writer.encode_row(next(rows))])

    def _follow_results(self) -> Iterator[None]:
        """Print the output records, and yield after each poll that leaves no record unanswered."""
        topics = [self._kafka.output_topic, self._kafka.dead_letter_topic]
        last_progress_time = time.monotonic()
        for records in tail_topics(self._kafka, topics, last_count=None):
            self._check_services()
            for record in records:
                self._print_output_record(record)
            received_count = self._result_counts_by_version.total() + self._dead_letter_count
            is_caught_up = received_count >= self._writer.sent_count
            if is_caught_up:
                yield
            if is_caught_up or records:
                last_progress_time = time.monotonic()
            elif time.monotonic() - last_progress_time > RESULT_TIMEOUT_SECONDS:
                raise SluglineError(
                    f"The worker returned no result in {RESULT_TIMEOUT_SECONDS} s: "
                    f"{self._services['worker'].read_log_tail()}. Run this again."
                )

    def _poll_console_timeout(self) -> bool:
        """Return True after Enter, or `CONSOLE_MINUTES` after the first call, which prompts.

        Without a terminal, it returns True at once, so that no script waits.
        """
        if not (self._console_url and sys.stdin.isatty() and sys.stdout.isatty()):
            return True
        if self._console_deadline is None:
            self._console_deadline = time.monotonic() + 60 * CONSOLE_MINUTES
            _print_message(
                f"Try the console at {self._console_url}. It runs for {CONSOLE_MINUTES} more "
                "minutes, or until you press Enter.",
                "bold green",
            )
        # The line is left unread, because it may be a command that was typed ahead.
        has_input = bool(select.select([sys.stdin], [], [], 0)[0])
        return has_input or time.monotonic() >= self._console_deadline

    def _print_totals(self) -> None:
        counts = " and ".join(
            f"{count} by {version}" for version, count in self._result_counts_by_version.items()
        )
        _print_message(
            f"Sent {self._writer.sent_count} records. Labelled: {counts}. "
            f"Dead letters: {self._dead_letter_count}. None is missing."
        )

    def _has_shown_swap(self) -> bool:
        """Return True once the second version has produced `MIN_RESULTS_AFTER_SWAP` results."""
        result_counts = list(self._result_counts_by_version.values())
        return len(result_counts) > 1 and result_counts[1] >= MIN_RESULTS_AFTER_SWAP

    def _submit_training(self, request: TrainingRequest) -> JobState:
        """Queue a job that trains on `request` and promotes the version."""
        # The promotion is forced, because a small file can leave the gate no rows to evaluate on.
        return self._client.submit_job(request, promote=True, force=True, reason="The demo")

    def _print_output_record(self, record: Record) -> None:
        """Count and print a result or a dead letter, and announce a version's first result."""
        fields = orjson.loads(record.value or b"")
        if record.topic == self._kafka.dead_letter_topic:
            self._dead_letter_count += 1
            _print_message(
                f"Dead letter on {record.topic}: {fields['reason']}. The stream continues.",
                "yellow",
            )
            return
        if "corrected" in fields:  # the console sent it again, so it answers no input record
            _print_message(f"A reviewer changed a result: {format_result(fields)}", "magenta")
            return
        version = fields["model_version"]
        if not self._result_counts_by_version:
            _print_message(f"Serving version {version}.", "bold green")
        elif version not in self._result_counts_by_version:
            _print_message(
                f"Hot swap, with no restart: now serving version {version}.", "bold green"
            )
        self._result_counts_by_version[version] += 1
        if self._console_deadline is None:  # or the prompt would scroll out of view
            console.print(f"  {format_result(fields)}")

    def _check_services(self) -> None:
        """Raise `SluglineError` if a service has exited."""
        for name, service in self._services.items():
            if service.exit_status is not None:
                raise SluglineError(f"The {name} stopped: {service.read_log_tail()}")


def _start_service(name: str, flags: list[str], stack: Stack) -> ChildProcess:
    """Start `slugline NAME` against `stack`, ignoring the user's configuration file."""
    return ChildProcess(
        [sys.executable, "-P", "-m", "slugline", "--config", os.devnull, name, *flags],
        log_file=stack.directory / f"{name}.log",
        env=stack.environment | {"SLUGLINE_CACHE_DIR": str(stack.directory / "cache")},
        grace_seconds=5,
    )


def _print_message(text: str, style: str = "bold cyan") -> None:
    console.print(escape_control_characters(text), style=style)
