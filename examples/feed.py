"""Send headlines to Slugline: python examples/feed.py"""

import json
import os

from kafka import KafkaProducer

SERVERS = os.environ.get("SLUGLINE_KAFKA__BOOTSTRAP_SERVERS", "localhost:9092")
TOPIC = os.environ.get("SLUGLINE_KAFKA__INPUT_TOPIC", "news.headlines")
HEADLINES = [
    {"id": "a1", "title": "主场球队补时进球，夺得联赛冠军"},
    {"id": "a2", "title": "央行下调利率，银行股票走高"},
    {"id": "a3", "title": "新款手机搭载智能芯片"},
]

producer = KafkaProducer(bootstrap_servers=SERVERS.split(","), acks="all")
# A result keeps its headline's key, so those of one story stay in order.
futures = [
    producer.send(TOPIC, key=headline["id"].encode(), value=json.dumps(headline).encode())
    for headline in HEADLINES
]
for future in futures:
    future.get(timeout=30)  # raises unless the broker has acknowledged the record
producer.close()
print(f"Sent {len(futures)} headlines to {TOPIC}.")
