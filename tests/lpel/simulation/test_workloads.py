import random

import numpy as np
import pytest
from Crypto.Cipher import DES

import lpel
import snet
from lpel.simulation.workloads import des, faces, fft
from lpel.simulation.workloads.reproduction.design import PROGRAMS


def des_cases():
    """Each bit of the text and of the key alone, and then random keys and texts of several blocks."""
    chance = random.Random(0)
    bits = [(1 << n).to_bytes(8) for n in range(64)]
    drawn = [(chance.randbytes(8), chance.randbytes(8 * chance.randint(1, 10))) for _ in range(128)]
    return [*((bytes(8), bit) for bit in bits), *((bit, bytes(8)) for bit in bits), *drawn]


def results(net, records):
    return list(lpel.stream(net, records, inline=True, fuse=False))


def test_fft_agrees_with_numpy_on_the_papers_size():
    messages = fft.messages(3)
    for message, result in zip(messages, results(fft.net, messages), strict=True):
        assert message["signal"].shape == (2**13,)
        np.testing.assert_allclose(result["spectrum"], np.fft.fft(message["signal"]), atol=1e-9)


@pytest.mark.parametrize("size", [1, 2, 32, 2**15])
def test_fft_takes_any_power_of_two(size):
    signal = list(range(size))
    [result] = results(fft.net, [{"signal": signal}])
    np.testing.assert_allclose(result["spectrum"], np.fft.fft(signal), atol=1e-5)


@pytest.mark.parametrize("signal", [[], [1, 2, 3], [[1, 2], [3, 4]]])
def test_fft_refuses_other_shapes(signal):
    with pytest.raises(snet.BoxError, match="power of two"):
        results(fft.net, [{"signal": signal}])


@pytest.mark.parametrize("way", ["encrypt", "decrypt"])
def test_des_agrees_with_another_implementation(way):
    messages = [{"key": key, "text": text, "<decrypt>": int(way == "decrypt")} for key, text in des_cases()]
    expected = [{"text": getattr(DES.new(key, DES.MODE_ECB), way)(text)} for key, text in des_cases()]
    assert results(des.net, messages) == expected


def test_des_keeps_an_empty_message_empty():
    assert results(des.net, [{"key": bytes(8), "text": b"", "<decrypt>": 0}]) == [{"text": b""}]


@pytest.mark.parametrize(("key", "text"), [(bytes(7), bytes(8)), (bytes(8), bytes(9))])
def test_des_refuses_broken_blocks(key, text):
    with pytest.raises(snet.BoxError, match="whole blocks"):
        results(des.net, [{"key": key, "text": text, "<decrypt>": 0}])


def test_des_messages_vary_in_size():
    sizes = [len(message["text"]) for message in des.messages(100)]
    assert max(sizes) > 3 * min(sizes)


def test_a_frame_is_a_face_only_if_every_classifier_matches():
    found = results(faces.net, faces.messages(200))
    expected = [all(each.draw(seed)[1] for each in faces.CLASSIFIERS.values()) for seed in range(200)]
    assert [result["<is_face>"] for result in found] == expected
    assert 0 < sum(expected) < 200


def test_a_predictor_measures_the_contrast_of_an_edge():
    frame = np.zeros((48, 48), np.uint8)
    frame[24:] = 100
    seed = next(seed for seed in range(100) if not faces.CLASSIFIERS["outline"].draw(seed)[1])
    [result] = results(faces.net, [{"frame": frame, "<seed>": seed}])
    assert result == {"score": 100 * faces.CLASSIFIERS["outline"].predictors, "<seed>": seed, "<is_face>": 0}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_each_program_has_several_stages_and_gives_the_same_on_ray(program, session):
    found = []
    report = session.submit(program.net, program.messages(20), found.append, fuse=False).wait()
    assert len(report.stages) >= 3
    np.testing.assert_equal(found, results(program.net, program.messages(20)))
