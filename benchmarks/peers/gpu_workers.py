"""Two Kafka-to-Kafka workers on Transformers and librdkafka: the usual one, and an expert's.

Usage: gpu_workers.py pipeline|expert TRANSFORMER_DIRECTORY DEVICE PROCESS_COUNT
"""

import multiprocessing
import os
import sys

import numpy as np
import orjson
import torch
import transformers
from confluent_kafka import Consumer, Producer
from tokenizers import Tokenizer

MAX_TOKENS = 64
TOP_LABEL_COUNT = 4
POLL_RECORD_COUNTS = {"pipeline": 1024, "expert": 8192}
PIPELINE_BATCH_SIZE = 128
EXPERT_BATCH_SIZE = 1024


def create_pipeline_classifier(directory, device):
    """Return a function from titles to ranked labels that calls the Transformers pipeline."""
    pipeline = transformers.pipeline(
        "text-classification", directory, device=device, dtype=torch.bfloat16, top_k=TOP_LABEL_COUNT
    )
    return lambda titles: pipeline(titles, batch_size=PIPELINE_BATCH_SIZE)


def create_expert_classifier(directory, device):
    """Return a function from titles to ranked labels that runs sorted bfloat16 batches."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN would build a plan for each new shape.
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        directory, dtype=torch.bfloat16
    )
    model.to(device).eval()
    tokenizer = Tokenizer.from_file(f"{directory}/tokenizer.json")
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()
    label_names = model.config.id2label

    @torch.inference_mode()
    def classify_titles(titles):
        order = np.argsort([len(title) for title in titles])
        logits = []
        # The device computes each batch while the next is tokenized.
        for start in range(0, len(order), EXPERT_BATCH_SIZE):
            batch = [titles[index] for index in order[start : start + EXPERT_BATCH_SIZE]]
            ids = np.array([encoding.ids for encoding in tokenizer.encode_batch_fast(batch)])
            input_ids = torch.from_numpy(ids).to(device, non_blocking=True)
            logits.append(model(input_ids, attention_mask=input_ids != 0).logits)
        top = torch.cat(logits).float().softmax(dim=1).topk(TOP_LABEL_COUNT)
        inverse_order = np.argsort(order)
        scores = top.values.cpu().numpy()[inverse_order].tolist()
        columns = top.indices.cpu().numpy()[inverse_order].tolist()
        return [
            [
                {"label": label_names[column], "score": score}
                for column, score in zip(row_columns, row_scores, strict=True)
            ]
            for row_columns, row_scores in zip(columns, scores, strict=True)
        ]

    return classify_titles


def run_worker(kind, directory, device):
    """Consume, classify, produce and commit, at least once, until the process is killed."""
    servers, input_topic, output_topic, group = (
        os.environ[f"SLUGLINE_KAFKA__{name}"]
        for name in ("BOOTSTRAP_SERVERS", "INPUT_TOPIC", "OUTPUT_TOPIC", "GROUP")
    )
    torch.set_num_threads(1)
    create_classifier = create_expert_classifier if kind == "expert" else create_pipeline_classifier
    classify_titles = create_classifier(directory, device)
    classify_titles(["预热"])
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
            "heartbeat.interval.ms": 500,
        }
    )
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    consumer.subscribe([input_topic])
    while True:
        messages = consumer.consume(POLL_RECORD_COUNTS[kind], 0.05)
        messages = [message for message in messages if not message.error()]
        if not messages:
            continue
        records = [orjson.loads(message.value()) for message in messages]
        rankings = classify_titles([record["title"].lower() for record in records])
        for message, record, ranking in zip(messages, records, rankings, strict=True):
            result = orjson.dumps(record | ranking[0] | {"alternatives": ranking[1:]})
            producer.produce(output_topic, result, partition=message.partition())
        producer.flush()
        consumer.commit(asynchronous=True)


def main():
    """Run PROCESS_COUNT workers, which divide the cores among their tokenizers."""
    kind, directory, device, process_count = sys.argv[1:]
    thread_count = max(1, len(os.sched_getaffinity(0)) // int(process_count))
    os.environ["RAYON_NUM_THREADS"] = str(thread_count)
    # Forking is safe because CUDA is not initialized yet, and it saves importing torch again.
    context = multiprocessing.get_context("fork")
    for _ in range(int(process_count)):
        context.Process(target=run_worker, args=(kind, directory, device)).start()


if __name__ == "__main__":
    main()
