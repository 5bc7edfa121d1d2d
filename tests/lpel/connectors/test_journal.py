import random
from contextlib import closing

import pytest

import lpel
from lpel.connectors.journal import Journal


def everything(journal):
    frames = []
    while (at := frames[-1].end if frames else journal.first) < journal.end:
        frames += journal.read(at)
    return frames


@pytest.mark.parametrize("seed", range(10))
def test_a_journal_keeps_every_whole_frame_through_crashes(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("lpel.connectors.journal._SEGMENT_BYTES", 200)
    monkeypatch.setattr("os.fsync", lambda file: None)
    chance, frames, forgotten = random.Random(seed), [(0, 0, b"")], 0
    for _ in range(20):
        is_cut = chance.random() < 0.3
        if is_cut:
            frames = frames[
                : chance.choice([n + 1 for n, frame in enumerate(frames) if frame[1] >= forgotten])
            ]
        end = frames[-1][1]
        with closing(Journal(tmp_path, end, end if is_cut else None)) as journal:
            assert (journal.end, journal.first <= forgotten) == (end, True)
            assert everything(journal) == [frame for frame in frames[1:] if frame[0] >= journal.first]
            for _ in range(chance.randrange(1, 5)):
                count, data = chance.randrange(1, 4), chance.randbytes(chance.randrange(100))
                frames.append((journal.end, journal.end + count, data))
                journal.append(count, data)
            journal.forget(forgotten := chance.randint(forgotten, journal.end))
            journal.append(1, b"torn")
        last = max(tmp_path.iterdir())
        last.write_bytes(last.read_bytes()[: -chance.randint(1, 24)] + bytes(chance.choice([0, 100])))


@pytest.mark.parametrize("frames", [2, 5])
def test_damage_is_not_taken_for_a_torn_end(tmp_path, monkeypatch, frames):
    monkeypatch.setattr("lpel.connectors.journal._SEGMENT_BYTES", 60)
    with closing(Journal(tmp_path, 0)) as journal:
        for _ in range(frames):
            journal.append(1, b"message")
    first = min(tmp_path.iterdir())
    first.write_bytes(first.read_bytes().replace(b"message", b"massage", 1))
    with pytest.raises(lpel.CheckpointError, match="is damaged"), closing(Journal(tmp_path, 0)) as journal:
        everything(journal)
