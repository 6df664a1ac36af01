"""Copy records with kafka-python and do nothing else, through its public API."""

import os

from kafka import KafkaConsumer, KafkaProducer

from slugline.process.garbage_collection import reduce_collection_frequency

reduce_collection_frequency()  # as the worker does
servers, input_topic, output_topic, group = (
    os.environ[f"SLUGLINE_KAFKA__{name}"]
    for name in ("BOOTSTRAP_SERVERS", "INPUT_TOPIC", "OUTPUT_TOPIC", "GROUP")
)
client_config = {"bootstrap_servers": servers, "metrics_enabled": False}
consumer = KafkaConsumer(
    input_topic,
    **client_config,
    group_id=group,
    auto_offset_reset="earliest",
    enable_auto_commit=False,
    max_poll_records=4096,
    fetch_max_wait_ms=100,
)
consumer.partitions_for_topic(input_topic)
producer = KafkaProducer(**client_config, batch_size=256 * 1024, linger_ms=50)
while True:
    if records_by_partition := consumer.poll(5000):
        for records in records_by_partition.values():
            for record in records:
                producer.send(output_topic, record.value, record.key, partition=record.partition)
        producer.flush()
        consumer.commit()
