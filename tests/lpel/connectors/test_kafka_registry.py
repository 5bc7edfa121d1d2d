import contextlib
import datetime
import decimal
import io
import json
import traceback

import fastavro
import pytest

import lpel
import snet
from tests.lpel.connectors.brokers import closed_port
from tests.lpel.connectors.schema_registry import SchemaRegistry

SAME = snet.map(dict)
ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "n", "type": "long"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "note", "type": ["null", "string"], "default": None},
    ],
}
NOON = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.UTC)
ORDERS = [{"n": n, "at": NOON, "price": decimal.Decimal("1.10"), "note": None} for n in range(50)]
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def registry():
    with contextlib.closing(SchemaRegistry("ann:hunter2")) as running:
        running.url = f"http://ann:hunter2@{running.host}"
        yield running


@pytest.fixture
def url(scripted):
    scripted.make("t", 1)
    return f"{scripted.url}/t?fetch.wait.max.ms=10"


def framed(number, schema, value):
    """Confluent's wire format, made without its library."""
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return b"\0" + number.to_bytes(4) + out.getvalue()


def test_avro_keys_values_and_tombstones_make_the_round_trip(anywhere, scripted, registry, url):
    records = [order | {"key": order["n"], "gone": False} for order in ORDERS] + [{"key": 1, "gone": True}]
    both = {"registry": registry.url, "format": "avro", "key_format": "avro", "tombstone": "gone"}
    anywhere.submit(
        SAME, records, lpel.write(url, key="key", schema=ORDER, key_schema='"long"', **both)
    ).wait(60)

    first = scripted.messages("t")[0]
    assert first.key == framed(registry.subjects["t-key"][0], "long", 0)
    assert first.value == framed(registry.subjects["t-value"][0], ORDER, ORDERS[0])
    assert list(anywhere.submit(SAME, lpel.read(url, follow=False, add="key", **both))) == records


def test_a_primitive_schema_of_the_registry_takes_the_label_value(inline, scripted, registry, url):
    registry.register("t-key", "string")
    registry.register("t-value", "double")
    both = {"registry": registry.url, "format": "avro", "key_format": "avro"}
    inline.submit(SAME, [{"key": "a", "value": 1.5}], lpel.write(url, key="key", **both)).wait(30)
    assert list(lpel.read(url, follow=False, add="key", **both)) == [{"key": "a", "value": 1.5}]


def test_each_message_is_read_with_its_own_schema_and_bad_ones_are_set_aside(inline, scripted, registry, url):
    registry.register("t-value", ORDER)
    registry.register("other", "double")
    good = [framed(1, ORDER, ORDERS[0]), framed(2, "double", 1.5)]
    scripted.publish("t", [*good, framed(9, "double", 1.5), good[0][:7], {"n": 1}])
    bad = []
    found = list(inline.submit(SAME, lpel.read(url, follow=False, registry=registry.url), errors=bad.append))

    assert found == [ORDERS[0], {"value": 1.5}]
    assert [letter["record"]["offset"] for letter in bad] == [2, 3, 4]
    with pytest.raises(lpel.InputError, match="schema registry's messages do"):
        list(lpel.read(url, follow=False))


def test_json_is_checked_against_the_latest_schema(inline, scripted, registry, url):
    def write(record):
        inline.submit(SAME, [record], lpel.write(url, format="json", registry=registry.url)).wait(30)

    with pytest.raises(lpel.OutputError, match=r"t-value.*not found.*pass schema="):
        write({"n": 1})
    registry.register("t-value", COUNT, "JSON")
    write({"n": 1})
    with pytest.raises(lpel.OutputError, match="'one' is not of type 'integer'"):
        write({"n": "one"})
    assert [(m.value[:5], json.loads(m.value[5:])) for m in scripted.messages("t")] == [
        (b"\0\0\0\0\1", {"n": 1})
    ]
    assert list(lpel.read(url, follow=False, format="json-schema", registry=registry.url)) == [{"n": 1}]


def test_json_with_a_schema_takes_the_values_that_plain_json_does(inline, registry, url):
    import numpy as np

    both = {"format": "json", "registry": registry.url}
    inline.submit(SAME, [{"n": np.int64(1), "at": NOON}], lpel.write(url, schema=COUNT, **both)).wait(30)
    assert list(lpel.read(url, follow=False, **both)) == [{"n": 1, "at": "2026-01-01T12:00:00Z"}]


@pytest.mark.parametrize(("change", "cause"), [({"colour": "red"}, "colour"), ({"n": "one"}, "'one'")])
def test_a_record_that_does_not_fit_its_schema_is_not_written(inline, scripted, registry, url, change, cause):
    with pytest.raises(lpel.OutputError, match=cause):
        inline.submit(SAME, [ORDERS[0] | change], lpel.write(url, registry=registry.url, schema=ORDER)).wait(
            30
        )
    assert not scripted.messages("t")


@pytest.mark.parametrize("trouble", ["Unauthorized", "Connection refused"])
def test_trouble_with_the_registry_fails_the_job_and_shows_no_password(
    inline, scripted, registry, url, trouble, caplog
):
    caplog.set_level("DEBUG")
    scripted.publish("t", [framed(1, "long", 1)])
    host = registry.host if trouble == "Unauthorized" else f"127.0.0.1:{closed_port()}"
    options, bad = (
        {"registry": f"http://ann:hunter3@{host}", "config": {"schema.registry.max.retries": 0}},
        [],
    )
    for ends in (lpel.read(url, **options), print), ([], lpel.write(url, **options)):
        with pytest.raises(lpel.Error, match=f"registry at http://{host}: .*{trouble}") as caught:
            inline.submit(SAME, *ends, errors=bad.append).wait(30)
        assert "hunter" not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not bad


def test_the_command_line_takes_every_option(command, scripted, registry, url, tmp_path):
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    (tmp_path / "count.json").write_text(json.dumps(COUNT))
    scripted.publish("t", [{"n": 1}], key=(7).to_bytes(8), headers=[("trace", b"a")], at=1000)
    scripted.publish("t", [None], key=(7).to_bytes(8), at=2000)
    source = (
        f"{url}&follow=false&add=user=key,headers,timestamp&key_format=int64&tombstone=gone&on_loss=continue"
    )
    sink = (
        f"{scripted.url}/out?key=user&key_format=int32&headers=headers&timestamp=timestamp&tombstone=gone"
        f"&format=json&schema=count.json&subject=counts&registry={registry.url.replace('@', '%40')}"
        "&schema.registry.timeout=5&transactional_id=job"
    )
    done = command("run", "same.py", "--inline", "-i", source, "-o", sink, "--checkpoint", "saved", "--json")

    assert done.returncode == 0, done.stderr
    first, second = scripted.messages("out")
    assert (first.key, first.headers[0].value, first.timestamp.timestamp()) == ((7).to_bytes(4), b"a", 1000)
    assert (json.loads(first.value[5:])["n"], second.value, list(registry.subjects)) == (1, None, ["counts"])
    stored = [path.read_bytes() for path in (tmp_path / "saved").rglob("*") if path.is_file()]
    assert b"hunter" not in b"".join(stored) + (done.stdout + done.stderr).encode()
