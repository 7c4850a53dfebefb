"""What a command that is stopped leaves behind."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import customers

import gdlib
from gdlib.files import replacing, write_text

# A command that is holding a table's rows and half of an output, until its input closes.
BUSY = """
import sys
from pathlib import Path
from gdlib.api import sorted_settings
from gdlib.console import reporting
from gdlib.files import replacing
from gdlib.leftovers import scratch_folder
from gdlib.steps.split import split

dataset, _, memory = sorted_settings("table.csv", "churn", {})
with reporting(), scratch_folder() as folder, replacing(Path("out/half.csv")) as stream:
    split(dataset, folder / "split", memory.bytes)
    stream.write(b"half")
    print("busy", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def busy(here, monkeypatch):
    customers().to_csv("table.csv", index=False)
    Path("temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(here / "temp"))
    monkeypatch.setattr("tempfile.tempdir", str(here / "temp"))
    with ExitStack() as stack:

        def start(*wrapper):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [*wrapper, sys.executable, "-c", BUSY]
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            assert process.stdout.readline() == b"busy\n"
            assert len(leftovers()) == 2
            return process

        yield start


def leftovers():
    return [*Path("temp").glob("gdlib-*"), *Path("out").glob("*.partial")]


def next_run():
    gdlib.fit("table.csv", "churn", lambda_=1, verify=False).save("out/model.json")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_command_cleans_up(busy, number):
    process = busy("env", "--default-signal=HUP")
    process.send_signal(number)
    assert process.wait() == 128 + number
    assert not leftovers()
    assert not Path("out/half.csv").exists()


def test_nohup_is_respected(busy):
    process = busy("nohup")
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert Path("out/half.csv").read_text() == "half"


def test_the_next_run_cleans_up_after_a_killed_one_but_not_a_live_one(busy):
    process = busy()
    next_run()
    assert len(leftovers()) == 2
    process.kill()
    process.wait()
    next_run()
    assert not leftovers()


def test_a_live_process_in_another_container_keeps_its_files(busy):
    process = busy()
    for path in leftovers():  # its id is of no process here
        path.rename(path.with_name(path.name.replace(str(process.pid), "999999999")))
    next_run()
    assert len(leftovers()) == 2
    process.kill()


def test_an_id_that_was_used_again_does_not_protect_a_leftover(here):
    old = Path(f".old.json.{os.getpid()}.partial")
    others = [Path("film.mp4.123.partial"), Path(".notes.partial")]
    for path in (old, *others):
        path.touch()
        os.utime(path, (0, 0))
    write_text(Path("new.json"), "")
    assert not old.exists()
    assert all(path.exists() for path in others)


def test_threads_that_save_one_path_leave_one_complete_file(here):
    barrier = threading.Barrier(4, timeout=60)
    contents = [letter * 50_000 for letter in (b"a", b"bb", b"ccc", b"dddd")]

    def save_content(content):
        with replacing(here / "model.json") as stream:
            stream.write(content)
            barrier.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_content, contents))
    assert [path.name for path in here.iterdir()] == ["model.json"]
    assert (here / "model.json").read_bytes() in contents


def test_a_file_name_of_the_maximum_length_is_saved(here):
    path = here / ("n" * 255)
    write_text(path, "content")
    assert path.read_text() == "content"
