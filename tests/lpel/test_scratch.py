import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lpel.scratch import scratch_folder

KILLED = """
import os, sys
from lpel.scratch import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    os.makedirs(f"{folder}/state/deep")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def abandoned(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path])
    [folder] = tmp_path.iterdir()
    return folder


def test_the_folder_is_private_and_goes_at_the_end(tmp_path):
    with scratch_folder(tmp_path) as folder:
        Path(folder, "state").write_text("secret")
        assert os.stat(folder).st_mode & 0o777 == 0o700
    assert list(tmp_path.iterdir()) == []


def test_a_later_run_removes_what_a_killed_one_left_but_no_folder_in_use(tmp_path, abandoned):
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path) as second:
        assert set(map(str, tmp_path.iterdir())) == {first, second}


def test_folders_that_only_look_like_ours_stay(tmp_path, abandoned):
    (tmp_path / "lpel_project").mkdir()
    copy = shutil.copytree(abandoned, tmp_path / "kept")
    (tmp_path / "lpel_link").symlink_to(copy)

    with scratch_folder(tmp_path):
        pass

    assert {path.name for path in tmp_path.iterdir()} == {"lpel_project", "kept", "lpel_link"}
    assert (copy / "state/deep").is_dir()


def test_another_users_folder_stays(tmp_path, abandoned, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: abandoned.stat().st_uid + 1)

    with scratch_folder(tmp_path):
        assert abandoned.is_dir()
