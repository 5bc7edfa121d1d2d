"""Every type reads as DuckDB reads it, and a copy keeps its values and its type."""

import copy
import datetime as dt
import decimal
import json
import os
import pickle
import random
import struct
import uuid

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.io.parquet import footer as f

SEEDS = int(os.environ.get("LPEL_SEEDS", 20))
BIG = 2**63 - 1
NETS = {"records": snet.map(dict), "columns": snet.box(lambda n: n >= 0, columns=True)}


def copied(path, net=NETS["records"], **options):
    out = path.with_name("out.parquet")
    lpel.run(net, lpel.read(path), lpel.write(out, overwrite=True), inline=True, **options)
    return out


def by_duckdb(path):
    relation = duckdb.connect().sql(f"from '{path}'")
    return relation.types, [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def ticks(kind, low, high):
    """Either ordinary values or any, so that both ways of reading are tried."""

    def draw(rng, count):
        step, (first, last) = rng.choice([(1000, (max(low, -(10**6)), min(high, 10**6))), (1, (low, high))])
        values = [rng.choice([first, last, rng.randint(first, last)]) // step * step for _ in range(count)]
        return pa.array(values, pa.int32() if kind.bit_width == 32 else pa.int64()).view(kind)

    return draw


def choices(kind, values):
    return lambda rng, count: pa.array(rng.choices(values, k=count), kind)


def leaf_makers():
    for kind in (
        pa.int8(),
        pa.int16(),
        pa.int32(),
        pa.int64(),
        pa.uint8(),
        pa.uint16(),
        pa.uint32(),
        pa.uint64(),
    ):
        limits = np.iinfo(str(kind))
        yield choices(kind, [int(limits.min), 0, 1, int(limits.max)])
    for name in ("f2", "f4", "f8"):
        values = np.array([1.1, -0.0, np.inf, np.nan, np.finfo(name).max, np.finfo(name).tiny], name)
        yield lambda rng, count, values=values: pa.array(np.array(rng.choices(values, k=count), values.dtype))
    for kind in (pa.decimal32(9, 2), pa.decimal64(18, 0), pa.decimal128(38, 37), pa.decimal256(76, 10)):
        texts = ["0", f"1e-{kind.scale}", f"-{'9' * kind.precision}e-{kind.scale}"]
        yield choices(kind, list(map(decimal.Decimal, texts)))
    for kind in (pa.string(), pa.large_string(), pa.string_view()):
        yield choices(kind, ["", "é", "a long text, beyond a view"])
    for kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        yield choices(kind, [b"", b"\xff\0"])
    yield choices(pa.binary(12), [b"a" * 12, b"\0" * 12])
    yield choices(pa.bool_(), [True, False])
    yield choices(pa.uuid(), [uuid.UUID(int=7).bytes, bytes(16)])
    yield choices(pa.json_(), ['{"a": 1}', "2"])
    yield choices(pa.dictionary(pa.int32(), pa.string()), ["a", "b"])
    for unit in ("ms", "us", "ns"):
        for zone in (None, "UTC", "Europe/Berlin", "+05:30"):
            yield ticks(pa.timestamp(unit, zone), -BIG, BIG)
    for unit in ("s", "ms", "us", "ns"):
        yield ticks(pa.duration(unit), -BIG, BIG)
    yield ticks(pa.date32(), 1 - 2**31, 2**31 - 1)
    yield ticks(pa.time32("ms"), 0, 86_400 * 10**3 - 1)
    yield ticks(pa.time64("us"), 0, 86_400 * 10**6 - 1)
    yield ticks(pa.time64("ns"), 0, 86_400 * 10**9 - 1)


LEAVES = list(leaf_makers())


def any_column(rng, count, name="item", depth=0):
    share = rng.choice([None, 0, 0.3, 0.3, 1])
    is_null = np.array([rng.random() < (share or 0) for _ in range(count)], bool)
    mask = pa.array(is_null)
    sizes = np.array([rng.choice([0, 1, 2]) for _ in range(count)], int) * ~is_null
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    shape = rng.choice(
        ["leaf"] * (3 + 4 * depth) + ["struct", "list", "large", "map"] + ["fixed"] * (not depth)
    )
    if shape == "leaf":
        array = rng.choice(LEAVES)(rng, count)
        if depth and "view" in str(array.type):
            array = array.cast(str(array.type).removesuffix("_view"))
        validity = pa.array(~is_null).buffers()[1] if count else None
        if isinstance(array, pa.DictionaryArray):
            array = array.take(pa.array(range(count), pa.int64(), mask=is_null))
        else:
            array = pa.Array.from_buffers(array.type, count, [validity, *array.buffers()[1:]])
    elif shape == "struct":
        fields, arrays = zip(*(any_column(rng, count, label, depth + 1) for label in "ab"), strict=True)
        array = pa.StructArray.from_arrays(arrays, fields=fields, mask=mask)
    elif shape == "fixed":
        field, items = any_column(rng, 2 * count, depth=depth + 1)
        array = pa.FixedSizeListArray.from_arrays(items, type=pa.list_(field, 2), mask=mask)
    else:
        field, items = any_column(rng, offsets[-1], depth=depth + 1)
        if shape == "map":
            key = rng.choice([int, str, dt.date.fromordinal, lambda n: [n], lambda n: {"k": n}])
            keys = pa.array([key(n + 1) for n in range(len(items) + 1)])[1:]
            array = pa.MapArray.from_arrays(
                offsets, pa.concat_arrays([keys]), items, pa.map_(keys.type, field), mask=mask
            )
        elif shape == "list":
            array = pa.ListArray.from_arrays(offsets, items, pa.list_(field), mask=mask)
        else:
            array = pa.LargeListArray.from_arrays(offsets, items, pa.large_list(field), mask=mask)
    return pa.field(name, array.type, share is not None), array


def stored(array):
    """The values, in a form that holds them all and in which NaN equals itself."""
    kind = array.type
    if pa.types.is_temporal(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    if not pa.types.is_nested(kind):
        return list(map(repr, array.to_pylist()))
    if pa.types.is_struct(kind):
        return [array.is_null().to_pylist(), *map(stored, array.flatten())]
    return [stored(row.values) if row.is_valid else None for row in array]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_table_keeps_its_values_and_types_through_records(seed, tmp_path):
    rng = random.Random(seed)
    count = rng.choice([0, 1, 7, 40])
    fields, arrays = zip(*(any_column(rng, count, f"c{n}") for n in range(8)), strict=True)
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields)).append_column(
        "n", pa.array(range(count), pa.int16())
    )
    pq.write_table(table, path := tmp_path / "in.parquet", rng.choice([3, 1000]))
    before, records = pq.read_table(path), list(lpel.read(path))

    for net in NETS.values():
        after = pq.read_table(copied(path, net))

        assert list(after.schema) == list(before.schema)
        for label in before.column_names:
            assert stored(after[label].combine_chunks()) == stored(before[label].combine_chunks()), label
            assert len({type(record[label]) for record in records} - {type(None)}) <= 1
    assert repr(pickle.loads(pickle.dumps(records))) == repr(copy.deepcopy(records)) == repr(records)


@pytest.mark.parametrize(
    "value",
    [
        "1.1::float",
        "18446744073709551615::ubigint",
        "[1.5::decimal(4, 1)]",
        "{a: 1.5::decimal(18, 3), b: 1.5::decimal(38, 3)}",
        "interval '1 month 2 days 3.5 seconds'",
        "[interval 0 days, null]",
        "'00000000-0000-0000-0000-000000000007'::uuid",
        "'{}'::json",
        "'12:00:00+00'::timetz",
        "'12:00:00.000001001'::time_ns",
        "'1969-12-31 23:59:59.999998999'::timestamp_ns",
        "'2024-03-31 01:00:00.5+00'::timestamptz",
        "'infinity'::timestamp",
        "{days: ['-infinity'::date]}",
        "map {1: map {'a': null::int}, 2: null}",
        "map {[1]: 'a'}",
        "map {}::map(text, int)",
        "{b: [1, null], a: {c: 'x'}}::variant",
        "[1.5::variant, 'a'::variant, [true]::variant, {a: 2.5::double, b: '\\xff'::blob}::variant]::variant",
        "[date '2024-01-02'::variant, timestamp '2024-01-02 03:04'::variant, time '01:02'::variant]::variant",
    ],
)
def test_what_duckdb_wrote_reads_as_it_does_there_and_is_copied_as_it_is(value, tmp_path):
    path = tmp_path / "in.parquet"
    duckdb.connect().sql(f"copy (from (values (0, {value}), (1, null)) t(n, v)) to '{path}'")

    assert list(lpel.read(path)) == by_duckdb(path)[1]
    for net in NETS.values():
        assert by_duckdb(copied(path, net)) == by_duckdb(path)
        assert list(lpel.read(tmp_path / "out.parquet")) == by_duckdb(path)[1]


def saved(path, column, change=lambda elements: None, **options):
    """A file as another tool would have written it: `change` edits the elements of its schema."""
    pq.write_table(pa.table({"v": column}), path, store_schema=False, **options)
    with open(path, "r+b") as file:
        footer = f.Footer(file)
        change(footer.elements)
        file.seek(footer.start)
        file.write(bytes(footer))
        file.truncate()
    return path


def converted(number, at=1):
    def change(elements):
        elements[at].pop(f.LOGICAL, None)
        elements[at][f.CONVERTED] = (f.I32, number)

    return change


def map_with_optional_keys(elements):
    converted(1)(elements)
    elements[2] |= {f.CHILDREN: (f.I32, 2), f.NAME: (f.BINARY, b"key_value")}
    del elements[3]


def two_level_list(elements):
    elements[3] |= {f.REPETITION: (f.I32, 2), f.NAME: (f.BINARY, b"array")}
    del elements[2]


def required(kind):
    return pa.list_(pa.field("item", kind, nullable=False))


PAIR = pa.struct({"key": pa.string(), "value": pa.int8()})


@pytest.mark.parametrize(
    ("column", "change"),
    [
        (pa.array([b"a", None]), converted(4)),
        (pa.array([1], pa.int32()), converted(7)),
        (pa.array([1, BIG]), converted(10)),
        (pa.array([[{"key": "a", "value": 1}], [], None], required(PAIR)), map_with_optional_keys),
        (pa.array([[1, 2], []], required(pa.int32())), two_level_list),
        (
            pa.array([b"a"]),
            lambda elements: elements[1].update({f.LOGICAL: (f.STRUCT, {2555: (f.STRUCT, {})})}),
        ),
        (pa.StructArray.from_arrays([[1], [2], [3]], ["a", "a", "a"]), lambda elements: None),
    ],
    ids=["enum", "old time", "old timestamp", "optional keys", "old list", "unknown type", "same names"],
)
def test_old_and_odd_schemas_read_as_in_duckdb_and_are_copied(column, change, tmp_path):
    path = saved(tmp_path / "in.parquet", column, change)

    assert list(lpel.read(path)) == by_duckdb(path)[1]
    assert by_duckdb(copied(path)) == by_duckdb(path)


def test_a_map_without_values_is_a_list_of_its_keys(tmp_path):
    path = saved(tmp_path / "in.parquet", pa.array([[1, 2]], required(pa.int32())), converted(1))

    assert list(lpel.read(path)) == list(lpel.read(copied(path))) == [{"v": [1, 2]}]


@pytest.mark.parametrize(
    ("unit", "ticks", "texts"),
    [
        ("us", [0, 253402225200 * 10**6], ["1970-01-01 00:00:00", "9999-12-31 03:00:00"]),
        ("us", [-(10**16), 2**62], ["1653-02-10 06:13:20", "+148108-07-06 14:00:27.387904"]),
        ("ns", [1000, 1001], ["1970-01-01 00:00:00.000001", "1970-01-01 00:00:00.000001001"]),
    ],
)
def test_int96_timestamps_neither_wrap_nor_lose_nanoseconds(unit, ticks, texts, tmp_path):
    column = pa.array([[*ticks, None]], pa.list_(pa.timestamp(unit)))
    path = saved(tmp_path / "in.parquet", column, use_deprecated_int96_timestamps=True)

    for file in (path, copied(path)):
        [record] = lpel.read(file)
        assert list(map(str, record["v"])) == [*texts, "None"]
        assert pq.read_metadata(file).schema.column(0).physical_type == "INT96"


def test_a_far_year_that_wrapped_in_sparks_writer_is_read_as_spark_reads_it(tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "compression": "none", "use_dictionary": False}
    path = saved(tmp_path / "in.parquet", pa.array([123_456_789], pa.timestamp("ns")), **options)
    was, wrapped = (
        struct.pack("<qi", 123_456_789, 2_440_588),
        struct.pack("<qi", -32_509_551_616_000, -105_862_232),
    )
    path.write_bytes(path.read_bytes().replace(was, wrapped))

    [record] = lpel.read(copied(path))

    assert (record["v"].isoformat(), record["v"].year) == ("+290000-12-30T23:00:00", 290_000)


def test_nanoseconds_are_kept_apart_and_written_out(tmp_path):
    at = pa.array([1001, 1000, 1002], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"at": at, "took": at.view(pa.duration("ns"))}), tmp_path / "in.parquet")
    times = [record["at"] for record in lpel.read(tmp_path / "in.parquet")]

    lpel.run(
        snet.map(dict), lpel.read(tmp_path / "in.parquet"), lpel.write(tmp_path / "out.jsonl"), inline=True
    )

    assert times[1] < times[0] < times[2] and len(set(times)) == 3
    assert times[1] == dt.datetime(1970, 1, 1, microsecond=1, tzinfo=dt.UTC)
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert first == {"at": "1970-01-01T00:00:00.000001001Z", "took": "PT0.000001001S"}


def test_a_row_that_python_has_no_form_for_is_malformed(tmp_path):
    maps = pa.array([[(1, "a")], [(1, "a"), (1, "b")], []], pa.map_(pa.int8(), pa.string()))
    texts = pa.array([b"a", b"b", b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"map": maps, "text": texts}), path := tmp_path / "in.parquet")
    errors = []

    with pytest.raises(lpel.InputError, match="row 2: cannot read 'map': a map has the same key twice"):
        list(lpel.read(path))
    assert list(lpel.read(copied(path, errors=errors.append))) == [{"map": {1: "a"}, "text": "a"}]
    assert len(errors) == 2


def test_categories_keep_their_order(tmp_path):
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, None, 0], pa.int8()), ["S", "M", "L"], ordered=True)
    pq.write_table(pa.table({"size": sizes}), path := tmp_path / "in.parquet")

    assert pq.read_table(copied(path))["size"].chunk(0).equals(sizes)
    assert pq.read_schema(copied(path, snet.box(lambda size: {"size": "XL"}))).types == [pa.string()]


def test_a_label_that_outgrows_its_type_gets_a_wider_one_and_the_others_keep_theirs(session, tmp_path):
    count = 20_000
    small = pa.array(np.arange(count) % 100, pa.int8())
    for name, kind in (("a", pa.int8()), ("b", pa.int16())):
        columns = {
            "n": range(count),
            "grows": small,
            "kept": small.cast(kind),
            "real": np.full(count, 1.1, "f4"),
        }
        pq.write_table(pa.table(columns), tmp_path / f"{name}.pq")
    net = snet.box(lambda n, grows: {"n": n, "grows": 1000 if n == count - 1 else grows})

    session.submit(net, lpel.read(tmp_path / "*.pq"), lpel.write(tmp_path / "out.parquet")).wait()

    assert {field.name: str(field.type) for field in pq.read_schema(tmp_path / "out.parquet")} == {
        "n": "int64", "grows": "int64", "kept": "int16", "real": "float"
    }  # fmt: skip


def test_a_column_has_one_type_over_all_files(tmp_path):
    pq.write_table(pa.table({"v": [1], "at": pa.array([0], pa.timestamp("ms"))}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"v": [2.5], "at": pa.array([1], pa.timestamp("ns"))}), tmp_path / "2.parquet")

    first, second = lpel.read(tmp_path)

    assert list(map(type, first.values())) == list(map(type, second.values()))
    pq.write_table(pa.table({"v": ["x"]}), tmp_path / "3.parquet")
    with pytest.raises(lpel.InputError, match=r"'v' is double in .*1\.parquet and string in .*3\.parquet"):
        list(lpel.read(tmp_path))


@pytest.mark.parametrize("values", [[{}, None], [[{}], []], [{"a": {}}], [{}, {1: "a"}], [2**64 - 1, 1]])
@pytest.mark.parametrize("size", [1, 2])
def test_values_without_an_input_type_are_written_as_they_are(values, size, tmp_path, monkeypatch):
    monkeypatch.setattr("lpel.io.parts.sink.PART_BYTES", 1)
    sink = lpel.write(tmp_path / "out.parquet", parts=True)
    sink.open()
    for at in range(0, len(values), size):
        sink.write([{"v": value} for value in values[at : at + size]])
        sink.checkpointed(sink.save())
    sink.close()

    assert [record["v"] for record in lpel.read(tmp_path / "out.parquet")] == values


@pytest.mark.parametrize("codec", ["none", "gzip", "brotli", "lz4", "zstd"])
def test_empty_row_groups_and_every_codec_are_read(codec, tmp_path):
    table = pa.table({"n": [1, 2]})
    with pq.ParquetWriter(tmp_path / "in.parquet", table.schema, compression=codec) as writer:
        for part in (table[:0], table[:1], table[:0], table[1:], table[:0]):
            writer.write_table(part)

    assert list(lpel.read(tmp_path / "in.parquet")) == table.to_pylist()


def test_parquet_keeps_its_types_from_a_pipe_to_a_pipe(tmp_path):
    pq.write_table(pa.table({"n": pa.array([1], pa.int8())}), tmp_path / "in.parquet")
    (read, written), (result, output) = os.pipe(), os.pipe()
    os.write(written, (tmp_path / "in.parquet").read_bytes())
    os.dup2(read, written)
    source, sink = (
        lpel.read(f"/dev/fd/{read}", format="parquet"),
        lpel.write(f"/dev/fd/{output}", format="parquet"),
    )

    lpel.run(snet.map(dict), source, sink, inline=True)

    assert pq.read_table(pa.py_buffer(os.read(result, 1 << 16))) == pq.read_table(tmp_path / "in.parquet")
    for descriptor in (read, written, result, output):
        os.close(descriptor)
