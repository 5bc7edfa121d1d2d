import io
import json
import pickle

import numpy as np
import pytest

import lpel
from lpel.io.xml_records import TERMINATE, encode_records, read_records

DECLARATION = '<?xml version="1.0" ?>'


class Trickle(io.BytesIO):
    """A pipe that delivers one byte at a time."""

    def read1(self, size):
        return self.read(1)


def read(data, stream=io.BytesIO):
    return list(read_records(stream(data.encode() if isinstance(data, str) else data), "in.xml"))


def with_field(text, interface="C4SNet", mode="textual"):
    return (
        f'{DECLARATION}<record xmlns="snet-home.org" type="data" mode="{mode}">'
        f'<field label="f" interface="{interface}">{text}</field></record>\n'
    )


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
def test_a_stream_is_records_with_or_without_declarations(stream):
    data = """
        <?xml version="1.0" encoding="ISO-8859-1" ?>
        <!-- <record> -->
        <record type="data" mode="textual" interface="C4SNet">
          <field label="size">(double[2])0.5,8</field> <tag label="w"> -64 </tag> <btag label="lane"/>
        </record><record type="data"><field label="c">(char)é</field></record>
        <?xml version="1.0" ?><record type="data"/>
        <record type="terminate"/> <<< never read
    """

    records = read(data.encode("latin-1"), stream)

    assert records == [{"size": [0.5, 8.0], "<w>": -64, "<#lane>": 0}, {"c": "é"}, {}]


@pytest.mark.parametrize("data", ["", "\n", DECLARATION, "<!-- nothing -->"])
def test_a_stream_may_be_empty(data):
    assert read(data) == []


def test_a_record_is_given_before_the_next_one_arrives():
    stream = Trickle(b'<record type="data"/><record type="data"/>')

    assert next(read_records(stream, "in.xml")) == {}
    assert stream.tell() == len('<record type="data"/>')


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (with_field("(int)5"), 5),
        (with_field("(unsigned long)5"), 5),
        (with_field("(float)0.50"), 0.5),
        (with_field("(double[2])0.5,8"), [0.5, 8.0]),
        (with_field("(short[1])3"), [3]),
        (with_field("(int[0])"), []),
        (with_field("(char)&lt;"), "<"),
        (with_field("(char[4])a,,,&amp;, "), "a,& "),
        (with_field("\n:::FIBRE\n", interface="SAC4SNet"), "\n:::FIBRE\n"),
        (with_field("AAAB", mode="binary"), "AAAB"),
    ],
)
def test_a_field_is_a_plain_value_to_boxes_and_comes_out_as_it_went_in(field, value):
    [record] = pickle.loads(pickle.dumps(read(field)))

    assert record == {"f": value}
    assert isinstance(record["f"], type(value))
    assert encode_records([record]).decode() == field


def test_a_list_that_a_box_changed_is_written_afresh():
    [record] = read(with_field("(short[2])1,2"))
    record["f"].append(3)

    assert encode_records([record]).decode() == with_field("(int[3])1,2,3")


@pytest.mark.parametrize(
    "value", [2**40, 2**70, -0.1, float("inf"), "", "a\r\n<é>", "\0", [1, 2.5], None, True, {"a": [1]}, ["x"]]
)
def test_a_python_value_is_read_back_as_it_was_written(value):
    assert read(encode_records([{"f": value}]) + TERMINATE) == [{"f": value}]


def test_output_lists_fields_then_tags_then_binding_tags():
    assert encode_records([{"<#b>": 1, "<t>": np.int8(2), "f": np.arange(2)}]).decode() == with_field(
        "(int[2])0,1"
    ).replace("</record>", '<tag label="t">2</tag><btag label="b">1</btag></record>')


@pytest.mark.parametrize("record", [{"f": object()}, {"<t>": "x"}, {"\0": 1}])
def test_what_xml_cannot_hold_is_refused(record):
    with pytest.raises(lpel.OutputError, match=r"cannot write .* as XML"):
        encode_records([record])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('<!DOCTYPE r [<!ENTITY a "aaaa">]><record>&a;</record>', "DOCTYPE is not allowed"),
        ("<record>&a;</record>", "undefined entity"),
        ("<record><tag></record>", "mismatched tag"),
        ("<record>", "ends inside a record"),
        ("<reco", "bad XML at the end"),
        ("stray", "bad XML"),
        ("<records/>", "expected <record>"),
        ('<record><field label="f"><b/></field></record>', "expected text"),
        ("<record>text</record>", "outside any field"),
        ('<record xmlns="other"/>', "xmlns is snet-home.org"),
        ('<record type="sort"/>', "type is data or terminate"),
        ("<record><tag/></record>", "needs a name"),
        ('<record><tag label="t"/><tag label="t"/></record>', "twice"),
        ('<record><tag label="t">1.5</tag></record>', "should be an integer"),
        ('<?xml version="1.0" encoding="nonesuch"?><record/>', "encoding"),
        (with_field("5"), r"should be \(ctype\)value"),
        (with_field("(int[3])1,2"), "should have 3 values"),
        (with_field("(char[3])abc"), "should have 3 characters"),
        (with_field("(quad)1"), "'quad' is not one of"),
    ],
)
def test_bad_input_names_the_file_and_line_after_the_good_records(bad, message):
    records = read_records(io.BytesIO(f"<record>\n</record>\n<record/>\n{bad}".encode()), "in.xml")

    assert [next(records), next(records)] == [{}, {}]
    with pytest.raises(lpel.InputError, match=f"^in.xml:4: .*{message}"):
        next(records)


def test_a_program_reads_xml_and_writes_xml_or_json(write, command, tmp_path):
    write("net main connect [{} -> {}];")
    fields = (
        with_field("(float)0.50")
        + with_field("(long[2])1,2")
        + with_field("(long)3")
        + with_field("(char[1])a")
    )
    (tmp_path / "in.xml").write_text(fields)

    for output in ("out.xml", "out.jsonl"):
        result = command("run", "main.snet", "--input", "in.xml", "--output", output, "--inline")
        assert result.returncode == 0, result.stderr

    assert (tmp_path / "out.xml").read_bytes() == fields.encode() + TERMINATE
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["f"] for line in lines] == [0.5, [1, 2], 3, "a"]
