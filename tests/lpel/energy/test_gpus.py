"""The energy of GPUs, through NVIDIA's real binding on a stand-in for its library."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import lpel
import snet

FIRST, THIRD = "Stand-in (GPU-00000000)", "Stand-in (GPU-00000002)"
NO_COUNTER, FORBIDDEN = -1, -2
CUDA_ERROR_ASSERT = 710


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The same code also plays CUDA's driver."""
    folder = tmp_path_factory.mktemp("libraries")
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        words = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name]
        subprocess.run([compiler, *words, Path(__file__).with_name("nvml.c")], check=True)
    return folder


@pytest.fixture
def run(libraries, tmp_path, monkeypatch):
    """Runs ten records on a machine whose GPUs' counters begin at these values."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries), prepend=os.pathsep)
    monkeypatch.setenv("GPUS", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(net, *counters, cores=1):
        for index, millijoules in enumerate(counters):
            (tmp_path / str(index)).write_text(f"{millijoules} 0")
        return lpel.run(net, [{}] * 10, engine="processes", cores=cores)

    return run


def model(index=None, is_contained=False, **options):
    """Each call takes 3 J, on this GPU or on the one that it is shown."""

    class Model:
        def __init__(self):
            ctypes.CDLL("libcuda.so.1")
            shown = os.environ.get("CUDA_VISIBLE_DEVICES", "").removeprefix("GPU-")[:8]
            self.file = Path(os.environ["GPUS"], str(int(shown) if index is None else index))
            self.use(0)

        def __call__(self):
            self.use(3000)
            return {}

        def use(self, millijoules):
            counter = int(self.file.read_text().split()[0])
            draft = self.file.with_suffix(".new")
            draft.write_text(f"{counter + millijoules * (counter >= 0)} {1 if is_contained else os.getpid()}")
            draft.replace(self.file)

    return snet.box(Model, **options)()


def test_only_the_gpu_on_which_a_box_computes_is_counted(run):
    report = run(model(2), 5000, FORBIDDEN, 2**40)

    assert report.gpu_joules == {THIRD: pytest.approx(30)}
    assert f"and 30.0 J measured on {THIRD}" in str(report)


def test_a_box_that_asks_for_a_gpu_is_counted_in_a_container_too(run):
    report = run(model(is_contained=True, gpus=1), 5000, 7000, cores=2)

    assert sum(report.gpu_joules.values()) == pytest.approx(30)


def test_a_gpu_without_a_counter_gives_a_warning_and_no_figure(run):
    report = run(model(0), NO_COUNTER)

    assert (report.gpu_joules, report.records_out) == ({}, 10)
    assert report.warnings == [f"the energy of {FIRST} cannot be read: Not Supported"]


def test_a_job_without_cuda_does_not_start_nvml(run, tmp_path):
    assert run(snet.map(dict), 5000).gpu_joules == {}
    assert not (tmp_path / "started").exists()


@pytest.fixture
def lookup(run):
    """A box whose kernel asserts that no index is negative."""

    def lookup(index):
        error = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "lasting_error")
        if index < 0 or error.value:
            error.value = CUDA_ERROR_ASSERT
            raise RuntimeError("device-side assert triggered")
        return {"half": 1 / index}

    return snet.box(lookup)


def test_a_record_that_breaks_cuda_fails_alone(lookup):
    results, letters = [], []

    report = lpel.run(
        lookup, [{"index": n} for n in (1, -1, 0, 2)], results.append, errors=letters.append, cores=1
    )

    assert [result["index"] for result in results] == [1, 2]
    errors = {letter["record"]["index"]: letter["error"] for letter in letters}
    assert "breaks CUDA" in errors.pop(-1) and "ZeroDivisionError" in errors.pop(0) and not errors
    assert "a kernel failed and left CUDA unusable, so its core is replaced" in report.warnings


def test_a_job_that_breaks_cuda_leaves_the_instance_usable(lookup):
    with lpel.launch(cores=1) as session:
        with pytest.raises(snet.BoxError, match="device-side assert"):
            list(session.submit(lookup, [{"index": -1}]))

        assert list(session.submit(lookup, [{"index": 2}])) == [{"index": 2, "half": 0.5}]
