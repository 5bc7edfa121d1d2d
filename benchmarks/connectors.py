"""Each reader and writer beside its library used directly, and beside Bytewax's connector where it has one.

    pip install '.[bench]'      # and Debian's mosquitto
    python -m benchmarks.connectors [GROUP ...]

A reader must give every record to Python code, which keeps one in a thousand; those must be equal. A writer
gets dicts from a function, which each engine calls where it runs its programs; what it wrote is read back and
must be equal. The row "from a list" shows the cost of sending the client's own dicts through the cores first.
Times include connecting and closing, but not launching Ray.
Bytewax runs as one worker, with batches of 1000 and msgspec for JSON.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import json
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import bytewax.operators as op
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from bytewax.connectors import files as peer_files
from bytewax.connectors import kafka as peer_kafka
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, run_main
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from paho.mqtt.packettypes import PacketTypes
from tabulate import tabulate
from xxhash import xxh3_64_hexdigest

import lpel
import snet
from lpel.connectors.mqtt.connection import properties
from tests.lpel.connectors.brokers import MOSQUITTO, MockKafka, Mosquitto

Record = dict[str, Any]

PEER_BATCH = 1000
SAME = snet.map(lambda record: record)
decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
fresh = count()


class Case(NamedTuple):
    """Each engine does the work, and gives something that `result` turns into what must be equal."""

    name: str
    records: int
    engines: dict[str, Callable[[Any], Any]]
    # Runs before each engine, untimed, and gives it its argument.
    prepare: Callable[[], Any] = lambda: None
    result: Callable[[Any], Any] = lambda records: sorted(map(encode, records))


def order(n: int) -> Record:
    return {"id": n, "user": f"user{n % 997}", "price": n % 5000 + 0.25, "city": "Zug"}


def order_line(n: int) -> Record:
    return {"line": f"{n},user{n % 997},{n % 5000 + 0.25},Zug"}


def is_sampled(record: Record) -> bool:
    return record["id"] % 1000 == 999


def is_sampled_line(record: Record) -> bool:
    return "999,u" in record["line"]


def sample(records: Iterable[Record], test: Callable[[Record], bool] = is_sampled) -> list[Record]:
    return list(filter(test, records))


def peer_sample(source: Any, parse: Callable[[Any], Record], test: Any = is_sampled) -> list[Record]:
    flow, kept = Dataflow("read"), []
    items = op.input("in", flow, source)
    op.output(
        "out", op.flat_map_batch("keep", items, lambda b: sample(map(parse, b), test)), TestingSink(kept)
    )
    run_main(flow)
    return kept


def peer_write(records: Iterable[Record], convert: Callable[[Record], Any], sink: Any) -> None:
    flow = Dataflow("write")
    items = op.input("in", flow, TestingSource(records, PEER_BATCH))
    op.output("out", op.flat_map_batch("encode", items, lambda batch: list(map(convert, batch))), sink)
    run_main(flow)


def until(session: Any, source: Any, test: Any, wanted: int) -> list[Record]:
    """The sample of a source that has no end."""
    job = session.submit(snet.where(test), source)
    results = iter(job)
    kept = list(islice(results, wanted))
    job.stop()
    return kept + list(results)


def file_cases(session: Any, folder: Path, scale: float) -> Iterator[Case]:
    numbers = range(int(600 * scale) * 1000)

    def write_directly(path: Path) -> None:
        records = list(map(order_line if path.suffix == ".txt" else order, numbers))
        match path.suffix:
            case ".txt":
                path.write_text("".join([record["line"] + "\n" for record in records]))
            case ".jsonl":
                path.write_bytes(msgspec.json.Encoder().encode_lines(records))
            case ".parquet":
                pq.write_table(pa.Table.from_pylist(records), path)
            case suffix:
                options = pyarrow.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
                pyarrow.csv.write_csv(pa.Table.from_pylist(records), path, options)

    def read_directly(path: Path) -> Iterator[Record]:
        if path.suffix in (".txt", ".jsonl"):
            with open(path) as file:
                yield from map(decode, file) if path.suffix == ".jsonl" else ({"line": x[:-1]} for x in file)
            return
        if path.suffix == ".parquet":
            batches = pq.ParquetFile(path).iter_batches(4096)
        else:
            options = pyarrow.csv.ParseOptions(delimiter="," if path.suffix == ".csv" else "\t")
            batches = pyarrow.csv.open_csv(path, parse_options=options)
        for batch in batches:
            yield from batch.to_pylist()

    def typed(row: Record) -> Record:
        row["id"], row["price"] = int(row["id"]), float(row["price"])
        return row

    def cases_of(format: str) -> Iterator[Case]:
        path, test = folder / f"in.{format}", is_sampled_line if format == "txt" else is_sampled
        write_directly(path)
        readers = {
            "ralpel": lambda _: list(session.submit(snet.where(test), lpel.read(path))),
            "library": lambda _: sample(read_directly(path), test),
        }
        make = order_line if format == "txt" else order
        writers = {
            "ralpel": lambda out: session.submit(SAME, lpel.generate(make, numbers), lpel.write(out)).wait(),
            "library": write_directly,
        }
        if format in ("txt", "jsonl"):
            parse = decode if format == "jsonl" else lambda line: {"line": line}
            text = (
                (lambda r: ("all", encode(r).decode())) if format == "jsonl" else lambda r: ("all", r["line"])
            )
            readers["bytewax"] = lambda _: peer_sample(peer_files.FileSource(path, PEER_BATCH), parse, test)
            writers["bytewax"] = lambda out: peer_write(map(make, numbers), text, peer_files.FileSink(out))
        elif format != "parquet":
            dialect = csv.excel if format == "csv" else csv.excel_tab
            readers["bytewax"] = lambda _: peer_sample(
                peer_files.CSVSource(path, PEER_BATCH, dialect=dialect), typed
            )
        yield Case(f"read {format}", len(numbers), readers)
        if format == "txt":
            wanted = len(numbers) // 1000
            follow = {"ralpel": lambda _: until(session, lpel.read(path, follow=True), test, wanted)}
            yield Case("follow", len(numbers), follow | {"library": readers["library"]})
        writing = Case(
            f"write {format}",
            len(numbers),
            writers,
            lambda: folder / f"{next(fresh)}.{format}",
            lambda out: xxh3_64_hexdigest(b"".join(map(encode, read_directly(out)))),
        )
        yield writing
        if format == "jsonl":
            listed = list(map(order, numbers))
            from_list = {
                "ralpel": lambda out: session.submit(SAME, listed, lpel.write(out)).wait(),
                "library": lambda out: out.write_bytes(msgspec.json.Encoder().encode_lines(listed)),
            }
            yield writing._replace(name="  from a list", engines=from_list)
            listed.clear()

    for format in ("txt", "jsonl", "csv", "tsv", "parquet"):
        yield from cases_of(format)


def with_id(number: int, payload: bytes) -> tuple[str, str]:
    """The peers label their messages as we do."""
    return "lpel-id", f"0123456789ab-{number}-{xxh3_64_hexdigest(payload)}"


def kafka_cases(session: Any, folder: Path, scale: float) -> Iterator[Case]:
    # The mock cluster keeps only 5 MB of each partition, and answers an empty fetch only after the full wait.
    numbers, config = range(int(120 * scale) * 1000), {"fetch.wait.max.ms": "10"}

    def consume(topic: str) -> Iterator[Record]:
        own = {"bootstrap.servers": kafka.hosts, "group.id": "g", "enable.auto.commit": False}
        with Consumer(config | own | {"fetch.queue.backoff.ms": 10}) as consumer:
            consumer.list_topics(topic)
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(4)])
            left = len(numbers)
            while left and (messages := consumer.consume(min(left, PEER_BATCH), 10)):
                left -= len(messages)
                yield from (decode(message.value()) for message in messages)

    def peer_read(_: None) -> list[Record]:
        # It gives its settings to an admin client too, which would warn of those for consumers.
        own = config | {"log_level": "3"}
        source = peer_kafka.KafkaSource([kafka.hosts], ["in"], tail=False, add_config=own)
        return peer_sample(source, lambda message: decode(message.value))

    def produce(topic: str) -> None:
        failures = []
        own = {
            "on_delivery": lambda error, message: error and failures.append(error),
            "reconnect.backoff.ms": 20,
            "queue.buffering.max.messages": 0,  # No limit, so that it never has to wait.
        }
        with Producer({"bootstrap.servers": kafka.hosts, "enable.idempotence": True} | own) as producer:
            producer.list_topics(topic)
            producer.list_topics(topic)  # As we do: it can save half a second of waiting for a producer id.
            for number, record in enumerate(map(order, numbers)):
                payload = encode(record)
                producer.produce(topic, payload, record["user"], headers=[with_id(number, payload)])
                if number % PEER_BATCH == 0:
                    producer.poll(0)
        assert not failures

    def peer_message(record: Record) -> Any:
        payload = encode(record)
        return peer_kafka.KafkaSinkMessage(record["user"], payload, headers=[with_id(record["id"], payload)])

    with contextlib.closing(MockKafka()) as kafka:
        kafka.publish("in", map(encode, map(order, numbers)))
        source = lpel.read(kafka.url + "/in", follow=False, config=config)
        readers = {
            "ralpel": lambda _: list(session.submit(snet.where(is_sampled), source)),
            "library": lambda _: sample(consume("in")),
            "bytewax": peer_read,
        }
        yield Case("read kafka", len(numbers), readers)
        writers = {
            "ralpel": lambda t: session.submit(
                SAME, lpel.generate(order, numbers), lpel.write(f"{kafka.url}/{t}", key="user")
            ).wait(),
            "library": produce,
            "bytewax": lambda t: peer_write(
                map(order, numbers), peer_message, peer_kafka.KafkaSink([kafka.hosts], t)
            ),
        }
        yield Case(
            "write kafka",
            len(numbers),
            writers,
            lambda: f"t{next(fresh)}",
            lambda t: sorted(map(encode, consume(t))),
        )


def mqtt_cases(session: Any, folder: Path, scale: float) -> Iterator[Case]:
    numbers = range(max(int(10 * scale), 1) * 1000)
    kept = properties(PacketTypes.CONNECT, SessionExpiryInterval=600, ReceiveMaximum=30_000)

    def subscribed() -> str:
        """The name of a topic, and of a session that will keep its messages."""
        name = f"t{next(fresh)}"
        lpel.read(f"{broker.url}/{name}", client_id=name).open().close()
        return name

    def filled() -> str:
        broker.publish(name := subscribed(), map(encode, map(order, numbers)))
        return name

    def receive(name: str) -> list[Record]:
        client, received = broker.client(name), []

        def take(client: Any, data: Any, message: Any) -> None:
            received.append(decode(message.payload))
            if len(received) == len(numbers):
                client.disconnect()

        client.on_message = take
        client.connect("127.0.0.1", broker.port, clean_start=False, properties=kept)
        client.loop_forever()
        return received

    def publish(name: str) -> None:
        client, confirmed, done = broker.client(), count(1), threading.Event()
        client.on_publish = lambda *_: next(confirmed) == len(numbers) and done.set()
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        for number, record in enumerate(map(order, numbers)):
            payload = encode(record)
            extra = properties(PacketTypes.PUBLISH, UserProperty=with_id(number, payload))
            client.publish(name, payload, 1, properties=extra)
        done.wait()
        client.disconnect()

    def read(name: str) -> list[Record]:
        source = lpel.read(f"{broker.url}/{name}", client_id=name)
        return until(session, source, is_sampled, len(numbers) // 1000)

    if not MOSQUITTO:
        print("MQTT is left out, because mosquitto is not installed.", file=sys.stderr)
        return
    with contextlib.closing(Mosquitto(folder)) as broker:
        yield Case(
            "read mqtt", len(numbers), {"ralpel": read, "library": lambda n: sample(receive(n))}, filled
        )
        writers = {
            "ralpel": lambda name: session.submit(
                SAME, lpel.generate(order, numbers), lpel.write(f"{broker.url}/{name}")
            ).wait(),
            "library": publish,
        }
        yield Case("write mqtt", len(numbers), writers, subscribed, receive)


def video_cases(session: Any, folder: Path, scale: float) -> Iterator[Case]:
    tile = np.random.default_rng(0).integers(0, 255, (45, 80, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    numbers = range(int(400 * scale))

    def picture(n: int) -> Record:
        return {"image": np.roll(tile, n, 1)}

    def film(path: Path) -> None:
        with av.open(str(path), "w") as video:
            stream = video.add_stream("libx264", 25, {"preset": "veryfast", "bf": "0"})
            stream.height, stream.width = tile.shape[:2]
            for record in map(picture, numbers):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(record["image"], "rgb24")))
            video.mux(stream.encode(None))

    def frames(path: Path) -> Iterator[Record]:
        with av.open(str(path)) as video:
            video.streams.video[0].thread_type = "AUTO"
            convert = av.video.reformatter.VideoReformatter().reformat
            for number, frame in enumerate(video.decode(video=0)):
                yield {"frame": number, "image": convert(frame, format="rgb24").to_ndarray()}

    def checksum(record: Record) -> Record:
        return {"frame": record["frame"], "sum": int(record["image"][::16, ::16].sum())}

    def likeness(path: Path) -> list[bool]:
        """Encoding loses a little, and not the same each time."""
        pairs = zip(frames(path), map(picture, numbers), strict=True)
        return [bool(np.abs(a["image"][::8].astype(int) - b["image"][::8]).mean() < 20) for a, b in pairs]

    film(path := folder / "in.mp4")
    readers = {
        "ralpel": lambda _: list(session.submit(snet.map(checksum), lpel.read(path))),
        "library": lambda _: list(map(checksum, frames(path))),
    }
    yield Case("read video", len(numbers), readers)
    made = lpel.generate(picture, numbers)
    writers = {"ralpel": lambda out: session.submit(SAME, made, lpel.write(out)).wait(), "library": film}
    yield Case("write video", len(numbers), writers, lambda: folder / f"{next(fresh)}.mp4", likeness)


def measure(case: Case, repeats: int) -> Record:
    seconds, results = dict.fromkeys(case.engines, float("inf")), {}
    for _ in range(repeats):
        for engine, run in case.engines.items():
            argument, began = case.prepare(), time.perf_counter()
            given = run(argument)
            seconds[engine] = min(seconds[engine], time.perf_counter() - began)
            if engine not in results:
                results[engine] = case.result(given if isinstance(given, list) else argument)
            if not results[engine] or results[engine] != results["ralpel"]:
                raise SystemExit(f"{case.name}: {engine} gave another result than ours, or none")
    ratios = {
        f"vs_{engine}": taken / seconds["ralpel"] for engine, taken in seconds.items() if engine != "ralpel"
    }
    return {
        "case": case.name,
        "records": case.records,
        "per_second": round(case.records / seconds["ralpel"]),
    } | ratios


def main() -> None:
    groups = {"files": file_cases, "kafka": kafka_cases, "mqtt": mqtt_cases, "video": video_cases}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(groups), metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of records")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder, lpel.launch() as session:
        for group in options.groups:
            for case in groups[group](session, Path(folder), options.scale):
                rows.append(measure(case, options.repeats))
    if options.json:
        print(json.dumps({"rows": rows}))
    else:
        print(tabulate(rows, headers="keys", floatfmt=".2f", intfmt=","))
        print("A ratio is our speed over theirs, each at its best of the repeats.")


if __name__ == "__main__":
    main()
