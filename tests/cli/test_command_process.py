"""The command as a process: its start, its cache, and how it ends when something goes wrong."""

import contextlib
import json
import os
import pty
import shlex
import signal
import stat
import subprocess
import sys
import termios
import time
from pathlib import Path
from unittest import mock

import pytest

import jaxsample as js
from jaxsample.cli import cache

ENDLESS = "sample asia -n 4000000000 --seed 0"


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    """The cache's folder. Commands run in an empty folder beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    outside_jax = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    homes = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with mock.patch.dict(os.environ, outside_jax | homes, clear=True):
        yield cache._folder()


@contextlib.contextmanager
def process(command, before="", stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    program = [
        "import atexit, resource, runpy, signal, sys",
        "signal.signal(signal.SIGINT, signal.default_int_handler)",  # a background job ignores it
        before,
        "runpy.run_module('jaxsample', run_name='__main__')",
    ]
    arguments = [sys.executable, "-c", "\n".join(program), *shlex.split(command)]
    with subprocess.Popen(arguments, stdout=stdout, stderr=stderr) as running:
        try:
            yield running
        finally:
            running.kill()


def outcome(command, **options):
    with process(command, **options) as running:
        out, err = running.communicate(timeout=300)
    return running.returncode, out, err


def files_here():
    return {entry.name: entry.stat().st_size for entry in os.scandir()}


def test_a_process_fails_with_one_line_and_no_traceback():
    status, out, err = outcome("query asia -e xray=maybe")
    assert (status, out, err.count(b"\n")) == (1, b"", 1)
    assert err.startswith(b"error: 'maybe' is not a state")


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("--help", {"jax", "pandas", "pyarrow"}),
        ("info asia", {"jax", "pandas", "pyarrow", "scipy.special", "scipy.sparse"}),
        ("sample asia -n 5 -o rows.parquet", {"pandas", "scipy.special", "scipy.sparse"}),
        (
            "query asia --json",
            {"jaxsample.experiments", "pandas", "pyarrow", "scipy.special", "scipy.sparse"},
        ),
    ],
)
@pytest.mark.slow
def test_a_command_loads_only_what_it_needs(command, unneeded):
    report = "import json; atexit.register(lambda: print(json.dumps(list(sys.modules))))"
    status, out, _ = outcome(command, before=report)
    assert status == 0
    assert not unneeded.intersection(json.loads(out.splitlines()[-1]))


def test_every_public_name_loads_on_first_use():
    assert all(getattr(js, name) for name in dir(js))
    assert {"load", "stream", "JaxsampleError", "lda"} <= set(js.__all__)


def test_a_closed_pipe_ends_the_process_quietly():
    with process(ENDLESS) as running:
        assert running.stdout.readline().startswith(b"asia,tub,")
        running.stdout.close()
        assert running.stderr.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_is_one_message():
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        status, _, err = outcome("info asia", stdout=full)
    assert (status, err.count(b"\n")) == (1, 1)
    assert b"No space left" in err


@pytest.mark.parametrize("name", ["rows.csv", pytest.param("rows.parquet", marks=pytest.mark.slow)])
def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path, monkeypatch, name):
    (tmp_path / "work" / name).write_text("old")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"  # the cache meets it too
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # and so would the files of the CUDA compiler
    status, _, err = outcome(f"sample asia -n 100000 --seed 0 -o {name}", before=limit)
    assert (status, err.count(b"\n"), files_here()) == (1, 1, {name: 3})
    assert err.startswith(f"error: Cannot write {name}".encode())


@pytest.mark.parametrize(
    ("name", "interrupt"),
    [
        ("rows.csv", signal.SIGINT),
        pytest.param("rows.parquet", signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name, interrupt):
    (tmp_path / "work" / name).write_text("old")
    with process(f"{ENDLESS} -o {name}") as running:
        while max(files_here().values()) < 10_000 and running.poll() is None:
            time.sleep(0.01)
        running.send_signal(interrupt)
        _, err = running.communicate(timeout=300)
    assert (running.returncode, err, files_here()) == (128 + interrupt, b"", {name: 3})


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_comes_during_garbage_collection_still_ends_the_process(interrupt):
    """Python discards an exception from a callback of the collector, and JAX has one."""
    send = f"'numpy' in sys.modules and signal.raise_signal({interrupt:d})"
    often = "gc.set_threshold = id"  # the command would put collections off
    status, out, err = outcome(
        "info asia", before=f"import gc; {often}; gc.callbacks += [lambda *_: {send}]"
    )
    assert (status, out, err) == (128 + interrupt, b"", b"")


@pytest.mark.slow
def test_a_long_run_shows_a_bar_on_a_terminal_and_stops_on_ctrl_c():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = "query asia --method forward --tolerance 1e-6 --max-draws 4294967296 --seed 0"
    with process(command, stderr=terminal) as running, os.fdopen(screen, "rb", 0) as shown:
        os.close(terminal)
        text = b""
        while b"draws/s" not in text:
            text += shown.read(4096)
        running.send_signal(signal.SIGINT)
        out, _ = running.communicate(timeout=120)
        with contextlib.suppress(OSError):  # how a terminal says that its writer has gone
            while more := shown.read(4096):
                text += more
    assert (running.returncode, out) == (130, b"")
    assert b"Traceback" not in text


@pytest.mark.slow
def test_a_repeated_command_reuses_its_kernel_and_replaces_a_damaged_one(kernels):
    def sample(before=""):
        status, out, err = outcome("sample asia -n 50 --seed 0", before=before)
        assert (status, err) == (0, b"")
        return out.replace(b"hit\n", b""), b"hit\n" in out

    rows, _ = sample()
    assert stat.S_IMODE(kernels.stat().st_mode) == 0o700
    entries = list(filter(Path.is_file, kernels.iterdir()))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-100])
    assert entries
    listen = (
        "from jaxsample.cli import cache; cache.switch_on(); import jax.monitoring as m\n"
        "m.register_event_listener(lambda name, **_: 'cache_hits' in name and print('hit'))"
    )
    assert [sample(listen), sample(listen)] == [(rows, False), (rows, True)]


def test_a_cache_that_cannot_be_made_is_left_out(kernels):
    kernels.parent.mkdir(parents=True)
    kernels.write_text("in the way")
    cache.switch_on()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.parametrize(("mode", "other_owner"), [(0o777, False), (0o770, False), (0o700, True)])
def test_a_cache_that_others_can_write_to_is_not_used(kernels, monkeypatch, mode, other_owner):
    kernels.mkdir(parents=True)
    kernels.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: kernels.stat().st_uid + other_owner)
    with pytest.warns(UserWarning, match="Others can write"):
        cache.switch_on()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_a_cache_past_its_limit_starts_afresh(kernels):
    kernels.mkdir(mode=0o700, parents=True)
    with (kernels / "large-cache").open("wb") as entry:
        entry.truncate(2**28 + 1)
    cache.switch_on()
    assert (os.environ["JAX_COMPILATION_CACHE_DIR"], list(kernels.iterdir())) == (str(kernels), [])


def test_the_users_own_cache_is_neither_replaced_nor_cleared(tmp_path):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    (tmp_path / "mine-cache").touch()
    cache.switch_on()
    cache.clear()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path)
    assert (tmp_path / "mine-cache").exists()
