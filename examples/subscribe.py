"""Keep each headline's latest result in SQLite: python examples/subscribe.py results.db

It prints a result only if it is new or its labels changed. Ctrl-C stops it.
"""

import json
import os
import sqlite3
import sys
from contextlib import closing, suppress

from kafka import KafkaConsumer

SERVERS = os.environ.get("SLUGLINE_KAFKA__BOOTSTRAP_SERVERS", "localhost:9092")
TOPIC = os.environ.get("SLUGLINE_KAFKA__OUTPUT_TOPIC", "news.labelled")

database = sqlite3.connect(sys.argv[1] if sys.argv[1:] else "results.db")
database.execute("CREATE TABLE IF NOT EXISTS results (origin PRIMARY KEY, labels, result)")
consumer = KafkaConsumer(
    TOPIC,
    bootstrap_servers=SERVERS.split(","),
    group_id="example-subscriber",
    auto_offset_reset="earliest",
    enable_auto_commit=False,
    isolation_level="read_committed",  # hides what an exactly-once worker has aborted
)

with closing(consumer), suppress(KeyboardInterrupt):
    while True:
        batches = consumer.poll(timeout_ms=500)
        for record in (record for batch in batches.values() for record in batch):
            result = json.loads(record.value)
            origin = "{topic}/{partition}/{offset}".format(**result["origin"])
            # The offsets of a recreated topic start again, but under a new topic id.
            topic_id = result["origin"].get("topic_id")
            identity = f"{origin}/{topic_id}" if topic_id else origin
            labels = " + ".join(result.get("labels", [result["label"]]))
            stored_labels = database.execute(
                "SELECT labels FROM results WHERE origin IN (?, ?)", [identity, origin]
            )
            if stored_labels.fetchone() != (labels,):
                print(origin, labels, repr(result["title"]), flush=True)
            row = (identity, labels, record.value.decode())
            # A stored result with no topic id is of the same record, and this one replaces it.
            database.execute("DELETE FROM results WHERE origin = ?", [origin])
            database.execute("REPLACE INTO results VALUES (?, ?, ?)", row)
        if batches:
            # In this order, a crash repeats results and never loses one.
            database.commit()
            consumer.commit()
