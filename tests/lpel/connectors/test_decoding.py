import pytest

from lpel.connectors.decoding import Decoding
from lpel.connectors.mqtt.messages import MqttMessages


def read(format, *payloads):
    bad = []
    messages = MqttMessages(
        Decoding("broker", format, {}, ""), list(payloads), {"topic": ["t"] * len(payloads)}
    )
    records, blank = messages.records(bad.append)
    assert len(records) + blank + len(bad) == len(payloads)
    return records, [str(error) for error in bad]


JSON = [
    (b"21.5", 21.5),
    (b" -3\r\n", -3),
    (b"true", True),
    (b"null", None),
    (b'"open"', "open"),
    (b"[1, 2]", [1, 2]),
    (b"123456789012345678901234567890", 123456789012345678901234567890),
    (b"NaN", float("nan")),
    (b"\xef\xbb\xbf7", 7),
]
NOT_JSON = [
    (b"ON", "ON"),
    (b"offline\n", "offline"),
    (b"+21.5", 21.5),
    (b"+21", 21),
    (b"21.", 21.0),
    (b".5", 0.5),
    (b"21.5\0", 21.5),
    (b"nan", float("nan")),
    (b"007", "007"),
    (b"192.168.0.1", "192.168.0.1"),
]


@pytest.mark.parametrize(("payload", "value"), JSON + NOT_JSON)
def test_a_bare_value_is_labelled_value(payload, value):
    assert repr(read("plain", b'{"n": 1}', payload)) == repr(([{"n": 1}, {"value": value}], []))


@pytest.mark.parametrize("payload", [payload for payload, _ in NOT_JSON])
def test_json_that_was_asked_for_is_strict(payload):
    records, [error] = read("json", payload)
    assert not records
    assert "topic t: " in error


@pytest.mark.parametrize(
    "payload", [b'{"n": ', b"21,5", b"21.5 C", b"\xff", b" ", b"[" * 100_000, b"9" * 5000]
)
def test_what_has_no_one_reading_is_a_bad_record(payload):
    records, [error] = read("plain", payload)
    assert not records
    assert "format='text'" in error


def test_an_empty_message_is_a_record_only_as_text_or_bytes():
    found = [read(format, b"") for format in ("plain", "json", "text", "bytes")]
    assert found == [([], []), ([], []), ([{"line": ""}], []), ([{"value": b""}], [])]
