"""A Kafka broker on loopback, with what librdkafka's mock cluster lacks.

It has topic ids, topics that take a while to be made, retention, rights on groups, and transactions with
markers, fencing and read-committed fetches. Its messages are those of kio, which are generated from Apache
Kafka's own definitions. Its behaviour follows the protocol guide, KIP-98, KIP-447 and KIP-516.
"""

import contextlib
import dataclasses
import datetime
import io
import itertools
import socket
import socketserver
import struct
import threading
import time
import typing
import uuid
from collections import Counter, defaultdict

from kio.index import load_request_schema, load_response_schema
from kio.records.readers import read_batch
from kio.records.schema import NewRecordBatch, Record, RecordHeader
from kio.records.writers import write_batch
from kio.schema.errors import ErrorCode
from kio.serial import entity_reader, entity_writer

from tests.lpel.connectors.brokers import as_bytes

# Each request's key, name, and lowest and highest version.
APIS = {
    0: ("produce", 3, 7),
    1: ("fetch", 4, 11),
    2: ("list_offsets", 1, 2),
    3: ("metadata", 1, 12),
    8: ("offset_commit", 2, 7),
    9: ("offset_fetch", 1, 7),
    10: ("find_coordinator", 0, 2),
    18: ("api_versions", 0, 3),
    22: ("init_producer_id", 0, 4),
    24: ("add_partitions_to_txn", 0, 0),
    25: ("add_offsets_to_txn", 0, 0),
    26: ("end_txn", 0, 1),
    28: ("txn_offset_commit", 0, 3),
}
TRANSACTIONAL, CONTROL = 0x10, 0x20
# The attributes, last offset's delta, producer, its epoch and first sequence number of a batch.
BATCH = struct.Struct(">21xhi16xqhi")


class HangUp(Exception):
    """A script raises this to close the connection without an answer."""


class Batch(typing.NamedTuple):
    first: int
    end: int
    data: bytes
    producer: int
    attributes: int


class Log:
    def __init__(self):
        self.batches, self.first, self.end = [], 0, 0
        # The first offset of each producer's open transaction; the producer, start and end of aborted ones.
        self.open, self.aborted = {}, []
        self.sequences = {}

    @property
    def stable_end(self):
        return min(self.open.values(), default=self.end)

    def append(self, data):
        attributes, last, producer, epoch, sequence = BATCH.unpack_from(data)
        if sequence >= 0 and (producer, epoch, sequence) in self.sequences:
            return self.sequences[producer, epoch, sequence]
        first, self.end = self.end, self.end + last + 1
        self.sequences[producer, epoch, sequence] = first
        self.batches.append(Batch(first, self.end, struct.pack(">q", first) + data[8:], producer, attributes))
        if attributes & TRANSACTIONAL and not attributes & CONTROL:
            self.open.setdefault(producer, first)
        return first

    def end_transaction(self, producer, commits):
        marker = (struct.pack(">hh", 0, commits), struct.pack(">hi", 0, 0))
        self.append(batch_of([marker], producer, TRANSACTIONAL | CONTROL))
        if (first := self.open.pop(producer, None)) is not None and not commits:
            self.aborted.append((producer, first, self.end))


@dataclasses.dataclass
class Transactor:
    producer: int
    epoch: int = -1
    logs: set = dataclasses.field(default_factory=set)
    offsets: dict = dataclasses.field(default_factory=dict)


class ScriptedKafka:
    def __init__(self):
        self.topics, self.ids, self.offsets = {}, {}, {}
        # Called with a request's name, the request, and a function that carries it out and gives the answer.
        self.script = lambda name, request, answer: answer()
        self.makes_topics = True
        self.allowed_groups = None
        self.requests = Counter()
        self._being_made = {}
        self._transactors = defaultdict(lambda: Transactor(next(self._producers)))
        self._producers = itertools.count(1000)
        self._changed = threading.Condition()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads, self._server.block_on_close = True, False
        self.port = self._server.server_address[1]
        self.url = f"kafka://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def make(self, topic, partitions=2):
        """In place of any earlier topic of that name."""
        with self._changed:
            self.topics[topic], self.ids[topic] = [Log() for _ in range(partitions)], uuid.uuid4()
            self.offsets = {key: found for key, found in self.offsets.items() if key[1] != topic}

    def publish(self, topic, values, partition=0, *, key=None, headers=(), at=None, transaction=None):
        """`transaction` is "commit", "abort" or "open"."""
        with self._changed:
            if topic not in self.topics:
                self.make(topic)
            log, producer = self.topics[topic][partition], next(self._producers) if transaction else -1
            messages = [(key, as_bytes(value)) for value in values]
            log.append(batch_of(messages, producer, TRANSACTIONAL if transaction else 0, headers, at))
            if transaction in ("commit", "abort"):
                log.end_transaction(producer, transaction == "commit")
            self._changed.notify_all()

    def expire(self, topic):
        with self._changed:
            for log in self.topics[topic]:
                log.batches, log.first = [], log.end

    def messages(self, topic):
        """All that is committed, as kio's records."""
        with self._changed:
            return [
                record
                for log in self.topics.get(topic, ())
                for batch in log.batches
                if batch.end <= log.stable_end and not batch.attributes & CONTROL
                if not any(p == batch.producer and a <= batch.first < b for p, a, b in log.aborted)
                for record in read_batch(batch.data, 0)[0].records
            ]

    def _serve(self, connection, address, server):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream, contextlib.suppress(HangUp, ConnectionError):
            while len(size := stream.read(4)) == 4:
                if len(data := stream.read(int.from_bytes(size))) == int.from_bytes(size):
                    answer = self._answer(data)
                    connection.sendall(len(answer).to_bytes(4) + answer)

    def _answer(self, data):
        key, version = struct.unpack_from(">hh", data)
        asked, answered = load_request_schema(key, version), load_response_schema(key, version)
        header, size = entity_reader(asked.__header_schema__)(data, 0)
        request, _ = entity_reader(asked)(data, size)
        name = APIS[key][0]
        self.requests[name] += 1

        def answer():
            with self._changed:
                return getattr(self, f"_{name}")(request)

        out = io.BytesIO()
        parts = {"correlation_id": header.correlation_id}, self.script(name, request, answer)
        for kind, fields in zip((answered.__header_schema__, answered), parts, strict=True):
            entity_writer(kind)(out, entity(kind, fields))
        return out.getvalue()

    def _api_versions(self, request):
        return {
            "api_keys": [{"api_key": k, "min_version": a, "max_version": b} for k, (_, a, b) in APIS.items()]
        }

    def _metadata(self, request):
        names = list(self.topics) if request.topics is None else [topic.name for topic in request.topics]
        return {
            "brokers": [{"node_id": 1, "host": "127.0.0.1", "port": self.port}],
            "cluster_id": "scripted",
            "controller_id": 1,
            "topics": [self._describe(name, request.allow_auto_topic_creation) for name in names],
        }

    def _describe(self, name, may_make):
        if name not in self.topics:
            is_wanted = may_make and self.makes_topics
            waited = (
                time.monotonic() - self._being_made.setdefault(name, time.monotonic()) if is_wanted else 0
            )
            if waited < 0.2:
                error = (
                    ErrorCode.leader_not_available if waited > 0.1 else ErrorCode.unknown_topic_or_partition
                )
                return {"name": name, "error_code": error, "topic_id": None, "partitions": []}
            self.make(name)
        partitions = [
            {"partition_index": n, "leader_id": 1, "replica_nodes": (1,), "isr_nodes": (1,)}
            for n in range(len(self.topics[name]))
        ]
        return {"name": name, "topic_id": self.ids[name], "partitions": partitions}

    def _produce(self, request):
        def append(topic, part):
            if request.transactional_id and self._is_fenced(request, BATCH.unpack_from(part.records)[3]):
                return {
                    "index": part.index,
                    "base_offset": -1,
                    "error_code": ErrorCode.invalid_producer_epoch,
                }
            return {"index": part.index, "base_offset": self.topics[topic][part.index].append(part.records)}

        self._changed.notify_all()
        return {
            "responses": [
                {
                    "name": topic.name,
                    "partition_responses": [append(topic.name, p) for p in topic.partition_data],
                }
                for topic in request.topic_data
            ]
        }

    def _fetch(self, request):
        def fetched():
            return [
                {"topic": t.topic, "partitions": [self._read(t.topic, p, request) for p in t.partitions]}
                for t in request.topics
            ]

        def has_news():
            return any(p["records"] or "error_code" in p for topic in fetched() for p in topic["partitions"])

        self._changed.wait_for(has_news, request.max_wait.total_seconds())
        return {"responses": fetched()}

    def _read(self, topic, part, request):
        log, offset = self.topics[topic][part.partition], part.fetch_offset
        end, records = log.stable_end if request.isolation_level else log.end, b""
        for batch in log.batches:
            if offset < batch.end <= end and len(records) < part.partition_max_bytes:
                records += batch.data
        found = {
            "partition_index": part.partition,
            "high_watermark": log.end,
            "last_stable_offset": log.stable_end,
            "log_start_offset": log.first,
            "aborted_transactions": [
                {"producer_id": p, "first_offset": a} for p, a, b in log.aborted if b > offset
            ],
            "records": records,
        }
        is_held = log.first <= offset <= log.end
        return found if is_held else found | {"error_code": ErrorCode.offset_out_of_range, "records": b""}

    def _list_offsets(self, request):
        def find(topic, part):
            log = self.topics[topic][part.partition_index]
            end = log.stable_end if request.isolation_level else log.end
            return {"offset": log.first if part.timestamp == -2 else end}

        return for_each_partition(request, find)

    def _find_coordinator(self, request):
        if (
            request.key_type == 0
            and self.allowed_groups is not None
            and request.key not in self.allowed_groups
        ):
            refusal = {"error_code": ErrorCode.group_authorization_failed, "error_message": None}
            return refusal | {"node_id": -1, "host": "", "port": -1}
        return {"error_message": None, "node_id": 1, "host": "127.0.0.1", "port": self.port}

    def _offset_commit(self, request, into=None):
        def commit(topic, part):
            key = (request.group_id, topic, part.partition_index)
            (self.offsets if into is None else into)[key] = (part.committed_offset, part.committed_metadata)
            return {}

        return for_each_partition(request, commit)

    def _offset_fetch(self, request):
        def find(topic, number):
            key = (request.group_id, topic, number)
            offset, metadata = self.offsets.get(key, (-1, ""))
            found = {"partition_index": number, "committed_offset": offset, "metadata": metadata}
            if request.require_stable and any(key in t.offsets for t in self._transactors.values()):
                return found | {"committed_offset": -1, "error_code": ErrorCode.unstable_offset_commit}
            return found

        return {
            "topics": [
                {"name": topic.name, "partitions": [find(topic.name, n) for n in topic.partition_indexes]}
                for topic in request.topics
            ]
        }

    def _init_producer_id(self, request):
        if not request.transactional_id:
            return {"producer_id": next(self._producers), "producer_epoch": 0}
        transactor = self._transactors[request.transactional_id]
        if request.producer_id >= 0 and self._is_fenced(request, request.producer_epoch):
            return {"error_code": ErrorCode.producer_fenced, "producer_epoch": -1}
        self._end(transactor, commits=False)
        transactor.epoch += 1
        return {"producer_id": transactor.producer, "producer_epoch": transactor.epoch}

    def _add_partitions_to_txn(self, request):
        transactor = self._transactors[request.v3_and_below_transactional_id]
        is_fenced, results = request.v3_and_below_producer_epoch != transactor.epoch, []
        error = ErrorCode.invalid_producer_epoch if is_fenced else ErrorCode.none
        for topic in request.v3_and_below_topics:
            transactor.logs |= {self.topics[topic.name][n] for n in topic.partitions if not is_fenced}
            each = [{"partition_index": n, "partition_error_code": error} for n in topic.partitions]
            results.append({"name": topic.name, "results_by_partition": each})
        return {"results_by_topic_v3_and_below": results}

    def _add_offsets_to_txn(self, request):
        is_fenced = self._is_fenced(request, request.producer_epoch)
        return {"error_code": ErrorCode.invalid_producer_epoch} if is_fenced else {}

    def _txn_offset_commit(self, request):
        if self._is_fenced(request, request.producer_epoch):
            return for_each_partition(request, lambda *_: {"error_code": ErrorCode.invalid_producer_epoch})
        return self._offset_commit(request, self._transactors[request.transactional_id].offsets)

    def _end_txn(self, request):
        if self._is_fenced(request, request.producer_epoch):
            return {"error_code": ErrorCode.invalid_producer_epoch}
        self._end(self._transactors[request.transactional_id], request.committed)
        return {}

    def _end(self, transactor, commits):
        for log in transactor.logs:
            log.end_transaction(transactor.producer, commits)
        self.offsets |= transactor.offsets if commits else {}
        transactor.logs, transactor.offsets = set(), {}
        self._changed.notify_all()

    def _is_fenced(self, request, epoch):
        return epoch != self._transactors[request.transactional_id].epoch


def for_each_partition(request, answer):
    return {
        "topics": [
            {
                "name": topic.name,
                "partitions": [
                    {"partition_index": part.partition_index, **answer(topic.name, part)}
                    for part in topic.partitions
                ],
            }
            for topic in request.topics
        ]
    }


def entity(kind, given):
    """One of kio's structures, from dicts and lists. Fields that its version lacks are left out."""
    given, made = {"error_code": ErrorCode.none, "throttle_time": datetime.timedelta(), **given}, {}
    for field in dataclasses.fields(kind):
        if field.name in given:
            made[field.name], inner = given[field.name], field.type
            if isinstance(given[field.name], list):
                while not dataclasses.is_dataclass(inner):
                    inner = typing.get_args(inner)[0]
                made[field.name] = tuple(entity(inner, item) for item in given[field.name])
    return kind(**made)


def batch_of(messages, producer, attributes, headers=(), at=None):
    stamp = datetime.datetime.fromtimestamp(int(at or time.time()), datetime.UTC)
    own = tuple(RecordHeader(key=name.encode(), value=value) for name, value in headers)
    records = tuple(
        Record(attributes=0, timestamp=stamp, offset=n, key=key, value=value, headers=own)
        for n, (key, value) in enumerate(messages)
    )
    batch = NewRecordBatch(
        producer_id=producer, producer_epoch=0, base_sequence=-1, records=records, attributes=attributes
    )
    write_batch(out := io.BytesIO(), batch)
    return out.getvalue()
