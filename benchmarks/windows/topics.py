"""Bids in a topic of librdkafka's mock cluster, which runs in this process and so is not measured."""

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path

import psutil
from confluent_kafka import Producer

# The mock keeps only the last 5 MB of each partition.
_PARTITION_BYTES = 4_000_000


@contextlib.contextmanager
def topic_of(bids: Path) -> Iterator[str]:
    """Gives its URL."""
    # Python's binding cannot choose the number of partitions.
    library = ctypes.CDLL(next(m.path for m in psutil.Process().memory_maps() if "librdkafka" in m.path))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    owner = ctypes.c_void_p(library.rd_kafka_new(0, None, None, 0))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
    try:
        partitions = bids.stat().st_size // _PARTITION_BYTES + 1
        library.rd_kafka_mock_topic_create(cluster, b"bids", partitions, 1)
        hosts = library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
        settings = {"bootstrap.servers": hosts, "queue.buffering.max.messages": 0, "linger.ms": 1000}
        with Producer(settings) as producer, bids.open("rb") as lines:
            producer.list_topics("bids")
            for number, line in enumerate(lines):
                producer.produce("bids", line[:-1], partition=number % partitions)
        yield f"kafka://{hosts}/bids"
    finally:
        library.rd_kafka_mock_cluster_destroy(cluster)
        library.rd_kafka_destroy(owner)
