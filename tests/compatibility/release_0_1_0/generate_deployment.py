"""Writes deployment.tar.xz and the other JSON files with release 0.1.0. See README.md."""

# The modules of 0.1.0 may not exist in this checkout, which changes how ruff groups them.
# ruff: noqa: I001

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import redis
import typer
from confluent_kafka import Consumer, Producer, TopicPartition
from generate_checkpoints import save_backbone, write_archive, write_json
from prometheus_client.parser import text_string_to_metric_families

from slugline.cli import app
from slugline.local.stack import local_stack
from slugline.progress import Progress
from slugline.registry.registry import Registry
from slugline.settings import Settings, load_settings
from slugline.tables.layout import Columns
from slugline.tables.rows import read_labelled
from slugline_trainer.attempt import Attempt, Interrupted
from slugline_trainer.recipe import Order, Recipe, built_in_names, load_recipe
from slugline_trainer.training import train
from tests.support import feeds, news
from tests.support.deployment import http, until

HOSTNAME = "news-1"
ENTRY_POINT = (
    f"import socket; socket.gethostname = lambda: {HOSTNAME!r}; import slugline.cli as c; c.main()"
)
ENVIRONMENT = {
    "SLUGLINE_DEPLOYMENT": "compatibility",
    "SLUGLINE_KAFKA__GROUP": "compatibility",
    "SLUGLINE_KAFKA__INPUT_TOPIC": "compatibility.headlines",
    "SLUGLINE_KAFKA__OUTPUT_TOPIC": "compatibility.labelled",
    "SLUGLINE_KAFKA__DEAD_LETTER_TOPIC": "compatibility.dead-letters",
    "SLUGLINE_KAFKA__CORRECTIONS_TOPIC": "compatibility.corrections",
}
SNAPSHOT_STEP = 7
RECIPE = 'backbone = "fixtures/tiny-bert"\nlearning_rate = 5e-3\nbatch_size = 32\nepochs = 2\n'


def run_command(*arguments):
    command = [sys.executable, "-c", ENTRY_POINT, *map(str, arguments)]
    return subprocess.check_output(command, text=True).strip()


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json"))


@contextmanager
def start_command(*arguments):
    with subprocess.Popen([sys.executable, "-c", ENTRY_POINT, *arguments]) as process:
        try:
            yield process
        finally:
            process.terminate()


def write_releases(registry):
    """One promotion, two retraining rounds, a rollback, and corrections in all four states."""
    run_command("train", "inputs/train.tsv", "--recipe", "ngram", "--out", "model")
    run_command("promote", "model", "--reason", "首个版本")
    unknown = news.mislabelled(news.headlines(2, seed=4, labels=["travel"]), {"travel": "weather"})
    batches = [news.headlines(5, seed=1), news.headlines(4, seed=2), news.headlines(3, seed=3)]
    with start_command("trainer"):
        for number, rows in enumerate([*batches[:2], batches[2] + unknown], start=1):
            run_command("correct", news.write_tsv(Path("corrections.tsv"), rows))
            until(lambda number=number: registry.corrections.last_number() == number)
            if number < 3:
                run_command("retrain", "--wait")
    run_command("rollback", "--reason", "Editors disagree")


def write_snapshots(registry, settings):
    """Interrupts a local training and a job at SNAPSHOT_STEP. Returns the uninterrupted losses."""
    trainer_settings = settings.trainer.model_copy(update={"snapshot_seconds": 0})
    rows = read_labelled(Path("inputs/train.tsv"), Columns())
    order = Order(load_recipe("inputs/recipe.toml"), rows)

    def interrupt_after_steps(callback):
        steps = iter(range(1, SNAPSHOT_STEP + 1))

        def on_snapshot(path):
            callback(path)
            if next(steps) == SNAPSHOT_STEP:
                raise Interrupted

        return on_snapshot

    with suppress(Interrupted):
        callback = interrupt_after_steps(lambda _: None)
        train(order, Path("resumed"), trainer_settings, Progress(), callback)
    run_command("submit", "inputs/train.tsv", "--recipe", "inputs/recipe.toml")
    lease = registry.jobs.take(f"{HOSTNAME}-5e1f0a", 20)
    settings = settings.model_copy(update={"trainer": trainer_settings})
    attempt = Attempt(registry, settings, lease, threading.Event())
    attempt._keep_snapshot = interrupt_after_steps(attempt._keep_snapshot)
    with suppress(Interrupted):
        attempt.run()
    registry.jobs.hand_back(lease)
    manifest = train(order, Path("uninterrupted"), trainer_settings, Progress())
    return [point.loss for point in manifest.provenance.history]


def read_records(settings, topic, count):
    consumer = Consumer({"bootstrap.servers": settings.kafka.bootstrap_servers, "group.id": "dump"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    records = consumer.consume(count, 30)
    consumer.close()
    return [
        {
            "value": json.loads(record.value()),
            "headers": {k: v.decode() for k, v in record.headers()},
        }
        for record in records
    ]


def dump_redis(url):
    client, dump = redis.Redis.from_url(url, decode_responses=True), {}
    for key in sorted(client.keys()):
        dump[key] = entry = {"type": client.type(key), "ttl_seconds": client.ttl(key)}
        if entry["type"] == "string":
            entry["value"] = client.get(key)
        elif entry["type"] == "set":
            entry["members"] = sorted(client.smembers(key))
        else:
            entry["entries"] = dict(client.xrange(key))
            entry["groups"] = [
                {
                    "name": group["name"],
                    "last_delivered_id": group["last-delivered-id"],
                    "pending": client.xpending_range(key, group["name"], "-", "+", 100),
                }
                for group in client.xinfo_groups(key)
            ]
    return dump


def record_worker(registry, settings, outputs):
    """Returns a worker's metric labels, a result and two dead letters. Dumps Redis meanwhile."""
    kafka, candidate = settings.kafka, registry.log.get(1).version
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for value in ('{"id": "a1", "title": "足球比赛冠军"}', "[]", '{"name": "股票银行"}'):
        producer.produce(kafka.input_topic, value, partition=0)
    producer.flush()
    with start_command("worker"):
        [result] = read_records(settings, kafka.output_topic, 1)
        dead_letters = read_records(settings, kafka.dead_letter_topic, 2)
        with start_command("shadow", candidate):
            until(lambda: any(worker.shadow for worker in registry.board.workers()))
            outputs["status"] = run_json_command("status")
            write_json("redis.json", dump_redis(settings.redis.url.get_secret_value()))
        text = http(outputs["status"]["workers"][0]["http_port"], "/metrics")[1]
    metrics = {
        sample.name: sorted(sample.labels)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("slugline_") and not sample.name.endswith("_created")
    }
    return metrics, result, dead_letters


def describe_command(command):
    """Maps each option to whether it takes a value."""
    options = [each for each in command.params if each.param_type_name == "option"]
    return {name: not option.is_flag for option in options for name in option.opts}


def write_contract(metrics):
    root = typer.main.get_command(app)
    contract = {
        "global_options": describe_command(root),
        "commands": {name: describe_command(each) for name, each in root.commands.items()},
        "recipes": built_in_names(),
        "recipe_keys": Recipe().model_dump(mode="json"),
        "metrics": metrics,
    }
    write_json("contract.json", contract)


def write_deployment():
    settings = load_settings()
    registry = Registry(settings)
    Path("inputs").mkdir()
    news.write_tsv(Path("inputs/train.tsv"), news.headlines(200))
    Path("inputs/recipe.toml").write_text(RECIPE)
    save_backbone("bert")
    run_command("create-topics", "--partitions", 1)
    write_releases(registry)
    losses = write_snapshots(registry, settings)
    run_command("submit", "inputs/train.tsv", "--recipe", "ngram", "--set", "seed=3")
    outputs = {name: run_json_command(name) for name in ("history", "versions", "corrections")}
    live_version = registry.log.latest().version
    outputs["evaluate"] = run_json_command(
        "evaluate", live_version, "inputs/train.tsv", "--against", registry.log.get(1).version
    )
    metrics, result, dead_letters = record_worker(registry, settings, outputs)
    run_command("replay")
    with feeds.serving() as site:
        site.content = feeds.stories(1, 2, 3)
        run_command("feed", site.url, "--once")
        Path("inputs/feed.xml").write_bytes(site.content)
    expected = {"environment": ENVIRONMENT, "snapshot_step": SNAPSHOT_STEP, "losses": losses}
    expected |= {"outputs": outputs, "result": result, "dead_letters": dead_letters}
    write_json("deployment.json", expected)
    write_contract(metrics)
    shutil.copytree(settings.store.url, "store")
    write_archive("deployment.tar.xz", ["store", "resumed.partial", "inputs", "hub"])


def main():
    socket.gethostname = lambda: HOSTNAME
    with (
        tempfile.TemporaryDirectory() as working_directory,
        chdir(working_directory),
        local_stack(Settings()) as stack,
    ):
        os.environ.update(stack.environment | ENVIRONMENT, LOGNAME="ops")
        os.environ["SLUGLINE_CACHE_DIR"] = str(Path("cache").resolve())
        write_deployment()


if __name__ == "__main__":
    main()
