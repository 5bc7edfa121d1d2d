import importlib
import sys

import snet
from lpel.wire.modules.gathering import gather_modules


def test_gathering_follows_late_imports_and_leaves_libraries_out(tmp_path, monkeypatch):
    (tmp_path / "loose/inner").mkdir(parents=True)
    (tmp_path / "loose/inner/first.py").write_text("import numpy\nfrom ..second import value")
    (tmp_path / "loose/second.py").write_text("raise SystemExit")
    (tmp_path / "loose/unused.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()

    def late(record):
        from loose.inner import first

        return first

    files = gather_modules(snet.map(late)).files

    ours = {name for name, file in files.items() if file.path.startswith(str(tmp_path))}
    assert ours == {"loose", "loose.inner", "loose.inner.first", "loose.second"}
    assert not {"numpy", "json", "lpel", "snet"} & files.keys()
    assert "loose" not in sys.modules
