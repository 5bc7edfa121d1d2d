import pytest

import lpel
import snet


@pytest.mark.parametrize(
    ("source", "sink"),
    [
        ("in.csv.gz", "out.parquet"),
        ("in.parquet", "out.tsv"),
        ("in.xml", "out.txt.zst"),
        ("in.txt", "out.xml"),
    ],
)
def test_kill_and_resume(inline, tmp_path, kill_and_resume, source, sink):
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    records = [{"line": f'row {n}, "quoted"'} for n in range(2000)]
    inline.submit(snet.map(dict), records, lpel.write(tmp_path / source)).wait(60)

    assert 0 < kill_and_resume("same.py", "-i", source, "-o", sink, "--rate", 100, kills=1) < 2000
    ends = lpel.read(tmp_path / source), lpel.write(tmp_path / sink)
    inline.submit(snet.map(dict), *ends, checkpoint=tmp_path / "saved", accept_changes=True).wait(60)
    assert list(lpel.read(tmp_path / sink)) == records
