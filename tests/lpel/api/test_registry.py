import contextlib
from types import SimpleNamespace

import pytest

import lpel
from lpel.api.sharing import registry


def test_a_registry_that_others_can_enter_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path))
    tmp_path.chmod(0o777)

    with pytest.raises(lpel.InstanceError, match="only you can enter"):
        lpel.connect()


def test_the_entry_of_a_server_that_died_counts_for_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path))
    monkeypatch.setattr(registry, "_CLAIMING_SECONDS", 0)
    (tmp_path / "default.json").write_text('{"pid": 0, "mailbox": "gone"}')

    with pytest.raises(lpel.InstanceError, match="lpel serve"):
        lpel.connect()
    with registry.claimed("default") as announce:
        announce(entry := registry.Entry(7, "here", "http://127.0.0.1:1/metrics"))
        assert registry.find("default") == entry


def test_a_server_that_has_yet_to_claim_its_name_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path))
    entry = registry.Entry(7, "here")
    with contextlib.ExitStack() as server:

        def start_meanwhile(seconds):
            server.enter_context(registry.claimed("default"))(entry)

        monkeypatch.setattr(registry, "time", SimpleNamespace(monotonic=lambda: 0, sleep=start_meanwhile))
        assert registry.find("default") == entry


def test_a_name_cannot_be_a_path():
    with pytest.raises(lpel.OptionError, match="name"):
        lpel.connect("../elsewhere")
