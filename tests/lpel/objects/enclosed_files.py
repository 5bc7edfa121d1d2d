"""Files in object storage. test_enclosed.py runs these."""

import gzip
import itertools
import math
import pickle
import random
import socketserver
import threading

import pytest

import lpel
import snet
from lpel.io.objects.url import object_at
from tests.lpel.io.test_bookmarks import in_one_run, resumed_again_and_again, untidy
from tests.s3 import ACCESS_KEY, SECRET_KEY

same = snet.map(dict)
ROWS = [{"n": n, "line": f"row {n}"} for n in range(300)]


def save(url, records, **options):
    return lpel.run(same, records, lpel.write(url, **options), inline=True)


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a b+é.csv.gz", "a.parquet", "a.xml"])
def test_an_object_holds_what_a_file_would(name, s3, bucket, tmp_path):
    records = [{"<n>": n} for n in range(9)] if "xml" in name else ROWS
    save(tmp_path / name, records)
    s3.put(f"{bucket}/copy/{name}", (tmp_path / name).read_bytes())
    save(url := f"s3://{bucket}/{name}", records)

    assert sorted(s3.keys(bucket)) == [name, f"copy/{name}"]
    expected = list(lpel.read(tmp_path / name))
    assert list(lpel.read(url)) == expected
    assert list(lpel.stream(same, lpel.read(f"s3://{bucket}/copy/"), inline=True)) == expected


def test_prefixes_and_patterns_find_what_they_would_on_a_disk(s3, bucket, tmp_path):
    keys = [
        "d/day10.log",
        "d/day2.log",
        "d/_SUCCESS",
        "d/.hid.log",
        "d/k=1/x.log",
        "d/_tmp/y.log",
        "d2/z.log",
    ]
    for key in [*keys, "d/a.log.0123abcd.partial"]:
        s3.put(f"{bucket}/{key}", key.encode())
        (tmp_path / key).parent.mkdir(exist_ok=True)
        (tmp_path / key).write_text(key)

    for pattern in [
        "",
        "d",
        "d/*.log",
        "d/day?.log",
        "d/**/*.log",
        "d/**",
        "*/*/x.log",
        "d/k=1/x.log",
        "d/.*",
    ]:
        assert list(lpel.read(f"s3://{bucket}/{pattern}")) == list(lpel.read(tmp_path / pattern)), pattern


def test_cores_fetch_small_objects_and_ranges_of_csv(s3, session, bucket, monkeypatch):
    for number in range(6):
        s3.put(f"{bucket}/small/{number}.txt.gz", gzip.compress(b"%d\n" % number))
    rows = [{"n": n, "text": "two\nlines" if n % 9000 == 0 else "x" * 200} for n in range(12_000)]
    save(f"s3://{bucket}/a.csv", rows)
    monkeypatch.setattr(
        "lpel.client.carrying.Carrier.carry", lambda *_: pytest.fail("the client had to read")
    )

    assert list(session.submit(same, lpel.read(f"s3://{bucket}/small/"))) == [{"line": n} for n in "012345"]
    assert list(session.submit(same, lpel.read(f"s3://{bucket}/a.csv"))) == rows


@pytest.mark.parametrize(("kind", "way"), [("jsonl", "ranges"), ("csv", "ranges"), ("csv", "stream")])
def test_a_reader_goes_on_from_a_bookmark_in_an_object(s3, bucket, monkeypatch, kind, way):
    monkeypatch.setattr("lpel.io.file_source.MIN_FILE_BYTES", 400)
    monkeypatch.setattr("lpel.io.lines._READ_BYTES", 61)
    chance = random.Random(5)
    s3.put(f"{bucket}/in.{kind}", untidy(chance, kind, itertools.count(), 40))
    source = lpel.read(f"s3://{bucket}/in.{kind}")
    assert resumed_again_and_again(source, [way], chance) == in_one_run(source)


def test_an_object_is_replaced_only_when_asked_and_only_by_a_job_that_finishes(s3, bucket):
    save(url := f"s3://{bucket}/out.jsonl", ROWS)

    with pytest.raises(lpel.OutputError, match=r"out.jsonl exists"):
        save(url, [])
    with pytest.raises(snet.BoxError):
        failing = snet.box(lambda n: {"x": 1 / (n - 299)})
        lpel.run(failing, ROWS, lpel.write(url, overwrite=True), inline=True)
    source = lpel.read(url)
    assert list(source) == ROWS
    save(url, source, overwrite=True, format="csv")
    with pytest.raises(lpel.InputError, match="has been replaced"):
        list(source)
    assert s3.keys(bucket) == ["out.jsonl"]


def test_a_resumed_job_puts_its_file_together_from_few_pieces(s3, bucket, tmp_path):
    def sink():
        made = lpel.write(f"s3://{bucket}/out.csv.gz")
        made.use_folder(tmp_path / "saved" / "output")
        return made

    (first := sink()).open()
    for record in ROWS[:20]:
        first.write([record])
        first.checkpointed(saved := pickle.loads(pickle.dumps(first.save())))
    first.show()
    first.write([{"n": -1}])
    first.save()
    first.suspend()
    assert len(s3.keys(bucket)) < 8

    (second := sink()).resume(saved)
    second.write([{"n": 20, "late": 1}])
    saved = second.save()
    second.close()
    (third := sink()).resume(saved)
    third.close()

    lines = gzip.decompress(s3.get(f"{bucket}/out.csv.gz")).decode().splitlines()
    assert lines == ["n,line,late", *(f"{n},row {n}," for n in range(20)), "20,,1"]
    assert s3.keys(bucket) == ["out.csv.gz"]


def test_what_is_missing_or_refused_is_named_and_no_key_is(s3, bucket):
    def failure(action, *arguments, **options):
        with pytest.raises(lpel.Error) as caught:
            action(*arguments, **options)
        assert SECRET_KEY not in str(caught.getrepr(style="native")) and ACCESS_KEY not in str(caught.value)
        return str(caught.value)

    s3.put(f"{bucket}/dir/a.txt", b"a")
    assert "has no bucket named 'nowhere'" in failure(lpel.read, "s3://nowhere/a.csv")
    assert "has no bucket named 'nowhere'" in failure(save, "s3://nowhere/a.csv", ROWS)
    assert "no such object or prefix" in failure(lpel.read, f"s3://{bucket}/di")
    assert "no object matches" in failure(lpel.read, f"s3://{bucket}/*.csv")
    assert "it is a folder" in failure(save, f"s3://{bucket}/dir", ROWS)
    assert "follow is not an option" in failure(lpel.read, f"s3://{bucket}/dir", follow=True)
    assert "both an access key and a secret" in failure(lpel.read, "s3://b/a", secret_key=SECRET_KEY)
    for url in (f"s3://{ACCESS_KEY}:{SECRET_KEY}/x@b/a", f"s3://b/a?secret_key={SECRET_KEY}"):
        assert "neither a server nor credentials" in failure(lpel.read, url)
    with s3.checking_keys():
        assert "has refused these credentials" in failure(lpel.read, f"s3://{bucket}/dir/a.txt")
        assert "has refused these credentials" in failure(save, f"s3://{bucket}/b.csv", ROWS)
    assert SECRET_KEY not in repr(vars(lpel.read(f"s3://{bucket}/dir")))


def test_options_come_before_the_environment(s3, bucket, monkeypatch):
    s3.put(f"{bucket}/a.txt", b"a")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")

    assert list(lpel.read(f"s3://{bucket}/?.txt?endpoint={s3.endpoint}")) == [{"line": "a"}]
    assert list(lpel.read(f"s3://{bucket}/a.txt", endpoint=s3.endpoint)) == [{"line": "a"}]


def test_once_a_server_has_failed_every_attempt_each_request_gets_only_one(s3, monkeypatch):
    requests = []

    class HangingUp(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    monkeypatch.setattr("lpel.io.objects.bucket._ATTEMPTS", 2)
    monkeypatch.setattr("lpel.io.objects.bucket._HASTY_SECONDS", math.inf)
    with socketserver.TCPServer(("127.0.0.1", 0), HangingUp) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        path = object_at("s3://a/b", {"endpoint": f"http://127.0.0.1:{server.server_address[1]}"})
        try:
            for _ in range(3):
                with pytest.raises(OSError, match="cannot be reached"):
                    path.read_bytes()
        finally:
            server.shutdown()

    assert len(requests) == 2 + 1 + 1
