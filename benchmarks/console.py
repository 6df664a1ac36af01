"""Measure the console's responsiveness in Chromium, and its memory, while results stream in.

A separate process writes the results straight to the output topic, each with a distinct title.
The same measurements at 10 results a second are the baseline.
"""

import multiprocessing
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.synchronize import Event
from typing import Any

import orjson
import psutil
from confluent_kafka import Producer
from playwright.sync_api import Browser, Page

from benchmarks.bench import BenchmarkContext, create_parser, summarize_values
from benchmarks.load_generator import PRODUCER_CONFIG
from benchmarks.streaming import open_deployment
from slugline import Classifier
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from slugline_schemas.fields import get_utc_now
from tests.support.browser import open_browser
from tests.support.deployment import Deployment, wait_until

BASELINE_RATE = 10
BASELINE_FRACTION = 0.25
TEMPLATE_COUNT = 2000
SEND_INTERVAL_SECONDS = 0.02
MEMORY_PART_COUNT = 4
# It acts in the page, and returns the milliseconds until the text at the selector has changed.
WAIT_SCRIPT = """async ([selector, eventName, key]) => {
  const readText = () => document.querySelector(selector)?.textContent;
  const before = readText();
  const start = performance.now();
  if (eventName === "keydown") {
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  } else {
    const input = document.querySelector("[type=search]");
    input.value = key;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }
  while (!readText() || readText() === before) await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
LONG_TASK_SCRIPT = """window.longTasks = [];
new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((task) => task.duration)))
  .observe({ type: "longtask" });"""
AGE_SCRIPT = "Date.now() - Date.parse(document.querySelector('.feed time').dateTime)"


def send_results(
    address: str, topic: str, templates: list[dict[str, Any]], rate: float, stop_event: Event
) -> None:
    """Write `rate` results a second until `stop_event` is set."""
    producer = Producer({"bootstrap.servers": address, "log_level": 0} | PRODUCER_CONFIG)
    start_time, sent_count = time.monotonic(), 0
    while not stop_event.wait(SEND_INTERVAL_SECONDS):
        due_count, now = int(rate * (time.monotonic() - start_time)), get_utc_now()
        for offset in range(sent_count, due_count):
            template = templates[offset % len(templates)]
            origin = {"topic": topic, "partition": 0, "offset": offset}
            title = f"{template['title']} {rate:.0f}x{offset}"
            fields = {"title": title, "origin": origin, "classified_at": now}
            producer.produce(topic, orjson.dumps(template | fields))
        sent_count = due_count
        producer.poll(0)  # which frees the delivered records
    producer.flush()


@contextmanager
def stream_results(
    deployment: Deployment, templates: list[dict[str, Any]], rate: float
) -> Iterator[None]:
    """Run `send_results` in a process, and yield once its first result is in Kafka."""
    context = multiprocessing.get_context("spawn")
    stop_event = context.Event()
    topic = deployment.output_topic
    arguments = (deployment.stack.kafka.address, topic, templates, rate, stop_event)
    sender = context.Process(target=send_results, args=arguments)
    initial_count = deployment.count_records(topic)
    sender.start()
    try:
        wait_until(lambda: deployment.count_records(topic) > initial_count)
        yield
    finally:
        stop_event.set()
        sender.join()


def open_page(browser: Browser, url: str, selector: str) -> Page:
    """Open `url` in a page that records its long tasks, and wait for `selector`."""
    page = browser.new_page()
    page.add_init_script(LONG_TASK_SCRIPT)
    page.goto(url)
    page.wait_for_selector(selector)
    return page


def measure_round(
    live_page: Page, review_page: Page, count_sent: Callable[[], int]
) -> dict[str, float]:
    """Filter the live page and overrule one story, and return the times in milliseconds."""
    times = {"newest_row_age_ms": live_page.evaluate(AGE_SCRIPT)}
    # No title matches, so the server searches its whole window.
    times["filter_ms"] = live_page.evaluate(WAIT_SCRIPT, [".feed + div", "input", "no-match"])
    live_page.evaluate(WAIT_SCRIPT, [".feed", "input", ""])
    sent_count, start_time = count_sent(), time.perf_counter()
    heading = ".review-panel h2"
    times["key_to_next_story_ms"] = review_page.evaluate(WAIT_SCRIPT, [heading, "keydown", "2"])
    # A correction is sent after Kafka has acknowledged the corrected result.
    wait_until(lambda: count_sent() > sent_count)
    times["key_to_kafka_ms"] = 1000 * (time.perf_counter() - start_time)
    return times


def measure_console(
    deployment: Deployment, console: psutil.Process, pages: list[Page], seconds: float
) -> dict[str, Any]:
    """Repeat `measure_round` for `seconds`. Each time is a median, a minimum and a maximum."""
    count_corrections = partial(deployment.count_records, deployment.corrections_topic)
    times, memory_megabytes = defaultdict(list), []
    for page in pages:
        page.evaluate("longTasks.length = 0")
    initial_count = deployment.count_records(deployment.output_topic)
    console.cpu_percent()
    start_time = time.monotonic()
    while time.monotonic() - start_time < seconds or len(memory_megabytes) < MEMORY_PART_COUNT:
        time.sleep(1.3)  # out of step with the pages' polling
        for name, value in measure_round(*pages, count_corrections).items():
            times[name].append(value)
        memory_megabytes.append(console.memory_info().rss / 1e6)
    result_count = deployment.count_records(deployment.output_topic) - initial_count
    part_size = len(memory_megabytes) // MEMORY_PART_COUNT
    memory_by_part = [
        round(statistics.median(memory_megabytes[index * part_size :][:part_size]), 1)
        for index in range(MEMORY_PART_COUNT)
    ]
    long_tasks = [duration for page in pages for duration in page.evaluate("longTasks")]
    return {name: summarize_values(values) for name, values in times.items()} | {
        "rounds": len(memory_megabytes),
        "results_per_second": round(result_count / (time.monotonic() - start_time)),
        "server_cpu_percent": console.cpu_percent(),
        "server_rss_mb_by_quarter": memory_by_part,
        "server_rss_last_to_second_quarter": round(memory_by_part[-1] / memory_by_part[1], 3),
        "tasks_over_50_ms": len(long_tasks),
        "longest_task_ms": max(long_tasks, default=None),
        "live_page_elements": pages[0].evaluate("document.querySelectorAll('*').length"),
    }


def main() -> None:
    """Measure at the baseline rate and then at `--rate`, with a live and a review page open."""
    parser = create_parser(__doc__)
    parser.add_argument("--rate", type=float, default=10_000, help="results a second")
    parser.add_argument("--seconds", type=float, default=100, help="the duration at --rate")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    checkpoint_directory = context.get_checkpoint("thucnews")
    texts = [row.text for row in context.make_backlog(TEMPLATE_COUNT)]
    templates = Classifier(checkpoint_directory).classify(texts)
    phases = {
        "baseline": (BASELINE_RATE, BASELINE_FRACTION * arguments.seconds),
        "loaded": (arguments.rate, arguments.seconds),
    }
    results, pages = {}, []
    with (
        open_local_stack(Settings()) as stack,
        open_deployment(stack) as deployment,
        open_browser() as browser,
    ):
        deployment.promote_checkpoint(checkpoint_directory)
        service = deployment.start_service("console", "--port", "0")
        url = f"http://127.0.0.1:{service.port}"
        for name, (rate, seconds) in phases.items():
            with stream_results(deployment, templates, rate):
                pages = pages or [
                    open_page(browser, f"{url}/#live", ".feed li"),
                    open_page(browser, f"{url}/#review", ".choice"),
                ]
                console = psutil.Process(service.pid)
                results[name] = measure_console(deployment, console, pages, seconds)
    context.write_report("console", results)


if __name__ == "__main__":
    main()
