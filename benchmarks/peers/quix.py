"""Classify with Quix Streams and Transformers, tuned: large batches, sorted by length, in bf16."""

import json
import os
import sys

import torch
from quixstreams import Application
from quixstreams.sinks import BatchingSink, SinkBatch
from transformers import pipeline

servers, input_topic, output_topic, group = (
    os.environ[f"SLUGLINE_KAFKA__{name}"]
    for name in ("BOOTSTRAP_SERVERS", "INPUT_TOPIC", "OUTPUT_TOPIC", "GROUP")
)
app = Application(
    servers,
    consumer_group=group,
    auto_offset_reset="earliest",
    commit_interval=0.2,
    loglevel=None,
    state_dir=os.environ["SLUGLINE_CACHE_DIR"],
)
producer = app.get_producer()
dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
classify = pipeline("text-classification", sys.argv[2], device="cpu", dtype=dtype, top_k=4)


class ClassifyingSink(BatchingSink):
    """Classifies each batch, and produces the results to the output topic."""

    def write(self, batch: SinkBatch) -> None:
        items = sorted((item.value for item in batch), key=lambda value: len(value["title"]))
        predictions = classify([item["title"].lower() for item in items], batch_size=32)
        for item, prediction in zip(items, predictions, strict=True):
            producer.produce(output_topic, json.dumps(item | {"labels": prediction}))
        producer.flush()


app.dataframe(app.topic(input_topic)).sink(ClassifyingSink())
app.run()
