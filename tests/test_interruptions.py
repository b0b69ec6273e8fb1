"""Ctrl-C, a kill, a full disk, and a compile cache in a bad state."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import neurosim
from neurosim import InputError
from neurosim.engine.jit import cache, kernel
from tests.conftest import ROOT
from tests.graphs import mlp

resource = pytest.importorskip("resource")

# A command that is half-way through replacing a file when it begins hours of work.
STUCK = """
import hashlib, pathlib, threading, time, neurosim.cli, neurosim.common.files

def in_compiled_code():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

def waiting_for_a_thread():
    threading.Thread(target=in_compiled_code).start()
    time.sleep(1e4)

def in_a_finaliser():
    class Slow:
        def __del__(self):
            print(flush=True)
            time.sleep(1e4)
    Slow()
    time.sleep(1e4)

def content():
    yield "new" * 10000
    {work}()

neurosim.cli._run = lambda: neurosim.common.files.write_whole(pathlib.Path("result"), content(), overwrite=True)
neurosim.cli.main()
"""


def stopped(folder, work, number):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    (folder / "result").write_text("earlier")
    command = [sys.executable, "-c", STUCK.format(work=work)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, preexec_fn=hear_ctrl_c, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(0.05)
            process.send_signal(number)
            return process.wait(timeout=30), process.stderr.read()
        finally:
            process.kill()


@pytest.mark.parametrize("work", ["in_compiled_code", "waiting_for_a_thread", "in_a_finaliser"])
def test_ctrl_c_ends_any_work_quietly_and_leaves_nothing_behind(tmp_path, work):
    status, printed = stopped(tmp_path, work, signal.SIGINT)
    assert status in (130, -signal.SIGINT) and not printed
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_kill_leaves_the_earlier_file(tmp_path):
    assert stopped(tmp_path, "in_compiled_code", signal.SIGKILL)[0] == -signal.SIGKILL
    assert (tmp_path / "result").read_text() == "earlier"


def test_a_full_disk_leaves_a_sweep_as_it_was(tmp_path):
    def sweep():
        prices = {"energy.spike": "1pJ..2pJ:50"}
        neurosim.run_sweep(mlp(2, 3).load(), np.ones((1, 2, 2)), "generic", vary=prices, out=tmp_path)

    def outputs():
        return {path: path.read_bytes() for path in tmp_path.glob("*.*") if "sqlite" not in path.suffix}

    sweep()
    before, limits = outputs(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[tmp_path / "results.csv"]) - 1, limits[1]))
    try:
        with pytest.raises(InputError, match=r"results\.csv: cannot write it"):
            sweep()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outputs() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_explained():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "neurosim", "hw", "schema"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "space on the disk" in done.stderr and "Traceback" not in done.stderr


def triple(x):
    return 3 * x


def was_loaded():
    compiled = kernel(triple)
    assert compiled(5) == 15
    return bool(compiled.stats.cache_hits)


def test_a_cache_file_with_any_damage_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setitem(cache.FOLDERS, "engine", tmp_path)
    assert [was_loaded(), was_loaded()] == [False, True]
    (file,) = tmp_path.iterdir()
    sound = file.read_bytes()
    code = sound.index(b"ELF" if b"ELF" in sound else b"triple") + 70
    for content in (b"", sound[:-1], sound[:code] + bytes([sound[code] ^ 1]) + sound[code + 1 :]):
        file.write_bytes(content)
        assert [was_loaded(), was_loaded()] == [False, True]


def test_without_a_place_for_the_cache_each_process_compiles(monkeypatch):
    monkeypatch.setitem(cache.FOLDERS, "engine", Path(os.devnull, "cache"))
    assert [was_loaded(), was_loaded()] == [False, False]


def test_the_cache_is_named_by_every_file_that_holds_a_kernel():
    package = ROOT / "neurosim"
    watched = {path for patterns in cache.SOURCES.values() for pattern in patterns for path in package.glob(pattern)}
    texts = {path: path.read_text(encoding="utf-8") for path in package.rglob("*.py")}
    kernels = {path for path, text in texts.items() if "@kernel" in text or "@inlined" in text}
    assert kernels and kernels <= watched
