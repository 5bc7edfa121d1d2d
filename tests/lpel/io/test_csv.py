import csv
import datetime
import io
import random

import numpy as np
import pytest

import lpel
import snet
from lpel.io import lines
from lpel.io.delimited import rows
from lpel.wire.payloads import unpack

same = snet.map(dict)

CLEAN = [
    {"zip": "00123", "name": "Ann, B", "price": 1234.5, "n": 3},
    {"zip": "12345", "name": "Cy", "price": 2.0, "n": None},
]


@pytest.fixture
def read(tmp_path):
    def records(text, name="in.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(lpel.stream(same, lpel.read(tmp_path / name, **options), inline=True))

    return records


@pytest.mark.parametrize(
    "text",
    [
        'zip,name,price,n\n00123,"Ann, B",1234.5,3\n12345,Cy,2,',
        '\ufeffzip,name,price,n\r\n00123,"Ann, B",1234.5,3\r\n12345,Cy,2.0,NA\r\n',
        'zip,name,price,n\r00123,"Ann, B","1,234.50",3\r12345,Cy,2,\r',
        "zip;name;price;n\n00123;Ann, B;1.234,5;3\n12345;Cy;2;\n",
        "sep=|\nzip|name|price|n\n00123|Ann, B|1234.5|3\n12345|Cy|2|\n",
        "zip\tname\tprice\tn\n00123\tAnn, B\t1.2345E3\t+3\n12345\tCy\t2\t\n",
        'Sales, 2024\n\nzip,name,price,n\n\n00123,"Ann, B",1234.5,3\n,,,\n12345,Cy,2,\n\n',
        '# by "me\nSales,,,,\nzip,name,price,n,\n00123,"Ann, B",1234.5,3,\n12345,Cy,2,,\n',
        'zip, name, price, n\n00123, "Ann, B", 1234.5, 3\n12345, Cy, 2, \n',
        'zip,name,price,n\n"00123","Ann, B","1234.5","3"\nzip,name,price,n\n12345,Cy,2,""\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert repr(read(text)) == repr(CLEAN)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2\n", {"header": ["a", "b"]}, [{"a": 1, "b": 2}]),
        ("x,y\n2023,2024\n1,2\n", {"header": 2}, [{"2023": 1, "2024": 2}]),
        (",a\n0,true\n", {}, [{"column1": 0, "a": True}]),
        (
            "name\nSmith; John\nLee\nNA\n1984\n",
            {},
            [{"name": name} for name in ("Smith; John", "Lee", "NA", "1984")],
        ),
        ('a,b\n"1,234",007\n', {"decimal": ",", "types": {"b": int}}, [{"a": 1.234, "b": 7}]),
        (
            "a,b\n1,2024-02-03\n",
            {"types": {"a": str, "b": datetime.date.fromisoformat}},
            [{"a": "1", "b": datetime.date(2024, 2, 3)}],
        ),
        ('a,b\n"Hi" there,5" disk\n', {"quotes": False}, [{"a": '"Hi" there', "b": '5" disk'}]),
        ('a,b\n5" disk,x\ndisk,"y\r\nz"\n', {}, [{"a": '5" disk', "b": "x"}, {"a": "disk", "b": "y\r\nz"}]),
        ("a,b\n+15551234567,1e999\n", {}, [{"a": "+15551234567", "b": "1e999"}]),
        ('a,b\r"x\ny",1\rz,(2)\rz,3\r', {}, [{"a": "x\ny", "b": 1}, {"a": "z", "b": -2}, {"a": "z", "b": 3}]),
        ("1\n1\n", {"header": 1}, [{"1": 1}]),
        ("a,total\nx,1\na,total\n", {}, [{"a": "x", "total": 1}]),
        ("a,b\n", {}, []),
        ("", {}, []),
    ],
)
def test_options_and_odd_tables(read, text, options, expected):
    assert repr(read(text, **options)) == repr(expected)


def test_numbers_far_down_a_column_are_not_changed_to_fit_it(read):
    late = [("2.5", 2.5, 2.5), (str(2**53 + 1), 2**53 + 1, 2**53 + 1), ("4", 4, 4.0), ("1e+05", 1e5, 1e5)]

    records = read("i,f\n" + "1,0.5\n" * 5000 + "".join(f"{text},{text}\n" for text, _, _ in late))

    assert repr(records[4999:]) == repr([{"i": 1, "f": 0.5}] + [{"i": i, "f": f} for _, i, f in late])


CODES = ["12E3", "1E+05", "12e3", "12A3", "007", "-01", "0x1F", "A7", "1-2", "+15551234567", "10.0.0.1"]


@pytest.mark.parametrize("code", CODES)
def test_a_code_among_digits_makes_its_column_text_or_is_named(read, code):
    digits = "1234,1\n" * 1500

    assert [r["code"] for r in read(f"code,n\n1234,1\n{code},1\n5678,1\n")] == ["1234", code, "5678"]
    with pytest.raises(lpel.InputError, match=r"line 1502: 'code' is .*types=\{'code': str\}"):
        read(f"code,n\n{digits}{code},1\n")
    assert read(f"code,n\n{digits}{code},1\n", types={"code": str})[-1]["code"] == code


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n198.151.100.200;1,5\n192.0.2.1;2,5\n", {}, ["198.151.100.200", "192.0.2.1"]),
        ("a;b\n198.151.100.200;1,5\n203.110.113.110;2,5\n", {}, ["198.151.100.200", "203.110.113.110"]),
        ("a;b\n198.151.100.200;1,5\n980;2,5\n", {}, [198_151_100_200, 980]),
        ("a;b\n1.234;x\n980;y\n", {"decimal": ","}, [1234, 980]),
        ("a;b\n1.234;x\n980;y\n", {"decimal": "."}, [1.234, 980.0]),
        ("a;b\n1.234;0.5\n", {}, [1.234]),
        ("a,b\n1.234,x\n", {}, [1.234]),
        ("a,b\n1 234,x\n980,y\n", {}, [1234, 980]),
        ("a,b\n1.5,x\n12E3,y\n1e-7,z\n", {}, [1.5, 12e3, 1e-7]),
        ("a,b\n(1),x\n(2),y\n", {}, ["(1)", "(2)"]),
        ("a,b\nNan,x\n", {}, ["Nan"]),
        ("a\nSmith, John\n", {"header": 1, "delimiter": "\t"}, ["Smith, John"]),
        ("a,b\neast,4\nTotal,4\n", {"totals": "skip"}, ["east"]),
        ("a,b\neast,4\nTotal,4\n", {"totals": "keep"}, ["east", "Total"]),
        ("a,b\n" + "1,4\n" * 99 + "Total,4\n", {"totals": "skip"}, [1] * 99),
        ("a,,\nann,x,\n", {"header": 1}, ["ann"]),
        ("a,b\nTotal,oil\n", {}, ["Total"]),
        ("a,b\n-007,x\n+1,y\n(3),z\n", {"types": {"a": int}}, [-7, 1, -3]),
        ("a,b\n00.5,x\n-0,y\n1e3,z\n-inf,z\n", {"types": {"a": float}}, [0.5, -0.0, 1e3, -float("inf")]),
    ],
)
def test_a_column_is_read_in_the_one_way_that_the_file_or_an_option_allows(read, text, options, expected):
    assert repr([record["a"] for record in read(text, **options)]) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ort;n\nA;1.234\nB;12.500\nC;980\n", "line 2: 'n' is '1.234'.*decimal="),
        ("ort\tn\nA\t980\nB\t1.234.567\n", "line 3: 'n' is '1.234.567'.*decimal="),
        ("ort;n\n" + "A;980\n" * 2000 + "B;1.234\n", "line 2002: 'n' is '1.234'.*decimal="),
        ("ort;n\n" + "A;980\n" * 2000 + "B;1,5\n", "line 2002: 'n' is '1,5'.*decimal="),
        ("a;b\n1,5;2.5\n", "line 2: 'a' is '1,5'.*decimal="),
        ("a,phone\nx,555 123 456\n", "line 2: 'phone' is '555 123 456'.*types="),
        ("name\nSmith, John\nDoe, Jane\nRoe, Rick\n", "line 2: .*may be the header.*header="),
        ("name,,,\nann,x,y,z\nbob,p,q,r\ncy,s,t,u\n", "line 2: .*may be the header.*header="),
        ("name,,,\nann,x,1,z\nbob,p,2,r\n", "line 2: .*looks like data.*header="),
        ("1,2.5,x\n2,3.5,y\n", "line 1: .*looks like data.*header="),
        ("2024-01-02T10:00,start\n2024-01-03T11:30,stop\n", "line 1: .*looks like data.*header="),
        ("a,b,c\n,-,-\nx,1,2\n", "line 1: .*dashes below it.*header="),
        ("ann,true\nbob,false\n", "line 1: .*looks like data.*header="),
        ("shop,amount\neast,4\nwest,7\nTotal,11\n", "line 4: .*totals='skip'.*'keep'"),
        ("a,b,n\n" + "x,y,1\n" * 2000 + ",SUBTOTAL:,2000\n" + "x,y,1\n" * 99, "line 2002: .*totals="),
        ("a,n\nx,1\ny,oops\nz,3\n", "line 3: 'n' is 'oops'.*types="),
        ("a,zip\n" + "x,\n" * 2000 + "x,12345\nx,00123\n", "line 2003: 'zip' is '00123'.*types="),
    ],
    ids=lambda value: value[:24],
)
def test_a_table_with_two_readings_is_refused_with_the_option_that_settles_it(read, text, message):
    with pytest.raises(lpel.InputError, match=message):
        read(text)


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_column_that_starts_empty_and_then_mixes_numbers_and_codes_is_named(read, caplog, rows):
    read("a,code\n" + "x,\n" * 1000 + "x,1234\nx,A7\n" * rows + "x,1234\n")

    assert "'code' is empty in the first rows" in caplog.text


def test_a_later_file_keeps_the_decimal_mark_of_an_earlier_one(tmp_path):
    (tmp_path / "1.csv").write_text("a;b\nx;1,5\n")
    (tmp_path / "2.csv").write_text("a;b\nx;1.234\n")

    assert [record["b"] for record in lpel.read(tmp_path)] == [1.5, 1234.0]


def test_the_fingerprint_is_that_which_checkpoints_of_format_1_hold(tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n")

    assert lpel.read(tmp_path / "in.csv", header=1, types={"a": str}).fingerprint() == (
        "csv utf-8 CsvOptions(delimiter=None, decimal=None, header=1, types={}, quotes=True)"
        " {'a': 'str'} f8997e3b87210f2b27cb0baabc6865f4"
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            'a,b\n"x\ny",1\n' + "x,1\n" * 3000 + "x\n",
            {},
            "line 3004: this row has 1 cell, but the header has 2",
        ),
        ("a,b\n" + "x,1\n" * 3000 + "x,1,2\n", {}, "line 3002: this row has 3 cells"),
        ("a,b\n" + "x,1\n" * 3000 + '"x"y,1\n', {}, "line 3002: this row has a quote in the wrong place"),
        ('a,b\nx,1\n"x,1\nx,1\n', {}, "line 3: a quote is opened here and not closed"),
        (
            "a,b\n" + "x,1\n" * 3000 + "x,1.5\n",
            {"types": {"b": int}},
            "line 3002: 'b' is '1.5', which is no int",
        ),
        ("a,b\nx,1\n", {"types": {"c": int}}, "no column 'c'"),
        ('a,b\nx,"1,234"\n', {}, "line 2: 'b' is '1,234'.*--decimal"),
        ("a,a\nx,1\n", {}, "line 1: the header has the label 'a' 2 times"),
        ("1,2\n3,4\n", {}, "line 1: .* looks like data"),
        ("a,b\n,kg\nx,1\ny,2\n", {}, "line 2: 'b' is 'kg'"),
        ("a,b\n" + "1,1\n" * 3000 + "Total,3000\n", {}, "line 3002: this looks like a row of totals"),
        (b"a,b\nx,1\n\xe9,2\n", {}, "line 3: this is not utf-8"),
    ],
    ids=range(12),
)
def test_a_fault_is_named_with_its_line(read, text, options, message):
    with pytest.raises(lpel.InputError, match=f"in.csv.*{message}"):
        read(text, **options)


def test_an_open_quote_is_refused_before_it_swallows_the_file(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_QUOTED_BYTES", 10_000)
    monkeypatch.setattr(lines, "_READ_BYTES", 1000)

    with pytest.raises(lpel.InputError, match=r"line 2: a quote .* not closed within 10,000 bytes"):
        read('a,b\n"' + "x,1\n" * 100_000)


CELLS = [
    "", " ", "0", "-0", "7", "-7", "007", "-01", "+5", "1.", ".5", "-", "1e3", "1E+400", "0x1F", "1_0", "--1",
    "1-1", "e", "0.10", "00.5", "NA", "nan", "TRUE", " 4 ", "1,5", "9007199254740993", "9" * 25, "'=x", "''-",
    "'a", "é", '"a\nb"', '"a""b"', '"1"', '""', '"a"b', 'a"b', '"a\r\nb"', "a\rb", "\ufeffa", "a\0b", "i",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_what_is_read_does_not_depend_on_the_cuts(seed, tmp_path, monkeypatch):
    """Single rows go through the standard library, and larger cuts through Arrow."""
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "_READ_BYTES", rng.choice([61, 1 << 20]))
    delimiter, end = rng.choice([",", ";", "\t", ", "]), rng.choice(["\n", "\r\n"])
    usual = [
        ["1", "-20", ""],
        ["0,5" if seed % 2 and delimiter == ";" else "0.5", "3"],
        ["x", "y z", ""],
        ["true"],
        [""],
    ]
    usual[2] += ['"q"""', '""', '"l\r\nm;,"'] * (seed % 3 == 0)
    width = rng.choice([1, 5, 5, 5])
    table = [list("iftbu"), *([rng.choice(cells) for cells in usual] for _ in range(1500))]
    for row in rng.sample(table[1001:], 8):
        row[rng.randrange(width)] = rng.choice(CELLS)
    (tmp_path / "in.csv").write_bytes("".join(delimiter.join(row[:width]) + end for row in table).encode())
    types = {"i": int, "f": float} if seed % 5 == 0 and width > 1 else None

    def outcome(size):
        reader, records, errors, items = lpel.read(tmp_path / "in.csv", types=types).open(), [], [], 0
        reader.skip(990)
        while taken := reader.take(size, 0):
            before = len(errors)
            some, blank = unpack(taken[1]).records(errors.append)
            assert taken[0] == len(some) + blank + len(errors) - before
            records += some
            items += taken[0]
        return repr(records), list(map(str, errors)), items

    assert outcome(70) == outcome(1)


def written(tmp_path, batches, name="out.csv", **options):
    sink = lpel.write(tmp_path / name, overwrite=True, **options)
    sink.open()
    for batch in batches:
        sink.write(batch)
    sink.close()
    return (tmp_path / name).read_bytes().decode(), sink.warnings()


def test_formulas_stay_text_are_counted_and_read_back(tmp_path):
    records = [{"=a": text, "n": -1.5} for text in ("=1+1", "-5", "'@x", "\tx", "a=b", "'quoted'")]

    text, [warning] = written(tmp_path, [records])

    assert text == "'=a,n\n'=1+1,-1.5\n'-5,-1.5\n''@x,-1.5\n'\tx,-1.5\na=b,-1.5\n'quoted',-1.5\n"
    assert "5 cells" in warning
    assert list(lpel.read(tmp_path / "out.csv")) == records
    assert written(tmp_path, [records[:1]], raw_formulas=True) == ("=a,n\n=1+1,-1.5\n", [])


def test_values_of_every_kind_have_a_form(tmp_path):
    values = [np.float32(-0.5), True, float("-inf"), [1, "a"], datetime.date(2024, 2, 3), 2**70, None]

    text, warnings = written(tmp_path, [[{"v": value} for value in values]])

    assert (text, warnings) == (f'v\n-0.5\ntrue\n-inf\n"[1,""a""]"\n2024-02-03\n{2**70}\n""\n', [])
    with pytest.raises(lpel.OutputError, match="cannot write 'v'"):
        written(tmp_path, [[{"v": object()}]])


@pytest.mark.parametrize("seed", range(15))
def test_what_is_written_does_not_depend_on_the_cuts(seed, tmp_path):
    rng = random.Random(seed)
    values = [None, 1, -2.5, 1e22, float("nan"), "", " ", "x", "a,b", 'a"b', "a\nb", "a\rb", "=x", "é"]
    records = [
        {
            label: rng.choice(values)
            for label in rng.sample("abcdef"[: 1 + n // 10], rng.randint(1, 1 + n // 10))
        }
        for n in range(60)
    ]
    size = rng.choice([1, 3, 20])

    text, warnings = written(tmp_path, [records[at : at + size] for at in range(0, 60, size)])

    assert (text, warnings) == written(tmp_path, [records])
    table = list(csv.DictReader(io.StringIO(text, newline="")))
    for row, record in zip(table, records, strict=True):
        texts = {label: value for label, value in record.items() if isinstance(value, str)}
        assert {label: row[label].lstrip("'") for label in texts} == texts
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


@pytest.mark.parametrize("delimiter", [",", "\t", ";", " ", ":"])
def test_a_batch_of_simple_rows_is_written_like_any_other(delimiter, tmp_path):
    values = [
        "",
        " a",
        "a b",
        "a;b",
        "a,b",
        "[",
        "],[",
        "{",
        "\\",
        "-x",
        "é\u2028",
        "null",
        "\t",
        None,
        -1e-7,
        True,
    ]
    values += [[], [1], {}, float("inf"), datetime.time(1, 2), np.float32(2), b"x"]

    for record in ({"a": a, "b": b} for a in values for b in ("", 1)):
        alone = written(tmp_path, [[record]], delimiter=delimiter)[0]
        assert written(tmp_path, [[record, {"a": None}]], delimiter=delimiter)[0].startswith(alone)


def test_the_command_reads_a_pipe_and_needs_columns_for_a_late_label_on_one(command, tmp_path):
    (tmp_path / "net.py").write_text(
        "import snet\nnet = snet.box(lambda n: {'big': True} if n > 1 else {})\n"
    )
    arguments = [
        "run",
        "net.py",
        "--inline",
        "--input-format",
        "csv",
        "--output-format",
        "tsv",
        "--types",
        "id=str",
    ]

    refused = command(*arguments, stdin="Title\nid;n\n7;1\n8;2\n")
    named = command(*arguments, "--columns", "big,id", stdin="Title\nid;n\n7;1\n8;2\n")

    assert "cannot write 'big' to standard output" in refused.stderr
    assert (refused.returncode > 0, named.stdout) == (True, "big\tid\n\t7\ntrue\t8\n")


def test_the_mark_of_a_window_that_was_cut_short_does_not_fail_a_stream(capfd, caplog):
    sink = lpel.write("-", format="csv")
    sink.open()
    sink.write([{"n": 1}])
    sink.write([{"n": 2, "partial": True}])
    sink.close()

    assert capfd.readouterr().out == "n\n1\n2\n"
    assert "cut short" in caplog.text
