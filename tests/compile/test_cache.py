import os
import subprocess
import sys
from dataclasses import replace

import pytest

from compile.samples import H100, MIXED, SAXPY
from gpusched._compile import Target, build, cache, toolkit
from gpusched._compile.cache import Output
from gpusched._describe.kernel import Module

OUTPUT = Output("log é", {"k": "_Z1kv"}, b"ptx", b"\x7fELF\0")
USES_REAL = "__global__ void k(real x) {}"


def size_of_real(module):
    return build(module, H100, ["k"]).entries["k"].parameters[0].type.size


def entries_in(folder):
    return sorted(folder.glob("*.gpusched"))


def test_a_warm_start_does_not_run_nvrtc(compiles):
    cold = build(Module(MIXED), H100, ["ns::scale<float>", "bounded"])
    warm = build(Module(MIXED), H100, ["bounded", "ns::scale<float>"])
    assert warm == cold
    assert len(compiles) == 1


def test_all_that_affects_the_binary_is_in_the_key(compiles, nvrtc, monkeypatch):
    build(Module(MIXED), H100, [])
    build(Module(MIXED + SAXPY), H100, [])
    build(Module(MIXED, options=["--use_fast_math"]), H100, [])
    build(Module(MIXED), Target((10, 0), None, cubin=True), [])
    build(Module(MIXED), H100, ["ns::scale<int>"])
    monkeypatch.setattr(toolkit, "find_nvrtc", lambda: replace(nvrtc, identity=("upgraded",)))
    build(Module(MIXED), H100, [])
    assert len(compiles) == 6


@pytest.mark.parametrize(
    ("include", "options"),
    [
        ('#include "include/outer.h"', []),
        ('  # /* note */ include \\\n "include/outer.h"', []),
        ('#include "{}/outer.h"', []),
        ("#include <outer.h>", ["-I{}"]),
        ("#include <outer.h>", ["-I {}"]),
        ("#include <outer.h>", ["-I", "{}"]),
        ("#include <outer.h>", ["--include-path={}"]),
        ("", ["--pre-include={}/outer.h"]),
    ],
)
def test_an_edited_header_is_noticed_and_an_unchanged_one_is_a_hit(
    tmp_path, compiles, include, options
):
    folder = tmp_path / "include"
    folder.mkdir()
    (folder / "outer.h").write_text('#pragma once\n#include "../include/inner.h"\n')
    (folder / "inner.h").write_text("typedef float real;\n")
    (tmp_path / "k.cu").write_text(f"{include.format(folder)}\n{USES_REAL}")
    module = Module.from_file(tmp_path / "k.cu", options=[o.format(folder) for o in options])

    assert (size_of_real(module), size_of_real(module), len(compiles)) == (4, 4, 1)
    (folder / "inner.h").write_text("typedef short real;\n")
    assert size_of_real(module) == 2


def test_a_header_in_the_working_folder_is_in_the_key(tmp_path, nvrtc, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = Module(f'#include "real.h"\n{USES_REAL}')
    for ctype, size in ("float", 4), ("short", 2):
        (tmp_path / "real.h").write_text(f"typedef {ctype} real;\n")
        assert size_of_real(module) == size


def test_a_header_that_appears_is_noticed(tmp_path, nvrtc):
    source = "#if __has_include(<wide.h>)\n#define real double\n#else\n#define real float\n#endif\n"
    module = Module(source + USES_REAL, options=[f"-I{tmp_path}"])
    assert size_of_real(module) == 4
    (tmp_path / "wide.h").touch()
    assert size_of_real(module) == 8


def test_a_header_named_by_a_macro_is_never_cached(tmp_path, nvrtc, cache_folder):
    (tmp_path / "real.h").write_text("typedef float real;\n")
    source = f'#define HEADER "{tmp_path}/real.h"\n#include HEADER\n{USES_REAL}'
    assert size_of_real(Module(source)) == 4
    assert not cache_folder.exists()


def test_a_truncated_entry_is_compiled_again_and_repaired(compiles, cache_folder):
    cold = build(Module(SAXPY), H100, ["saxpy"])
    (entry,) = entries_in(cache_folder)
    entry.write_bytes(entry.read_bytes()[:-1])
    assert build(Module(SAXPY), H100, ["saxpy"]).image == cold.image
    assert build(Module(SAXPY), H100, ["saxpy"]).image == cold.image
    assert len(compiles) == 2


def test_eight_processes_fill_one_empty_cache(cache_folder, compiles):
    script = f"""
from gpusched._compile import Target, build
from gpusched._describe.kernel import Module
build(Module({MIXED!r}), Target((9, 0), None, True), ["ns::scale<float>"])
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(entries_in(cache_folder)) == 1
    assert "ns::scale<float>" in build(Module(MIXED), H100, ["ns::scale<float>"]).entries
    assert compiles == []


def test_an_entry_under_another_key_is_a_miss(cache_folder):
    cache.store("a", OUTPUT)
    assert cache.load("a") == OUTPUT
    (cache_folder / "a.gpusched").rename(cache_folder / "b.gpusched")
    assert cache.load("b") is None


def test_a_folder_that_cannot_be_made_is_a_miss(cache_folder):
    cache_folder.write_text("a file is in the way")
    cache.store("a", OUTPUT)
    assert cache.load("a") is None


def test_the_least_recently_used_entries_go_and_other_files_stay(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 45_000)
    for age, key in enumerate("abc"):
        cache.store(key, Output("", cubin=bytes(10_000)))
        os.utime(cache_folder / f"{key}.gpusched", (age, age))
    (cache_folder / "notes.txt").write_bytes(bytes(50_000))

    cache.load("a")
    cache.store("d", Output("", cubin=bytes(10_000)))
    assert [path.stem for path in entries_in(cache_folder)] == ["a", "c", "d"]
    assert (cache_folder / "notes.txt").exists()


@pytest.mark.parametrize("room", [30, 300])
def test_a_store_looks_at_few_entries_however_many_there_are(cache_folder, monkeypatch, room):
    monkeypatch.setattr(cache, "MAX_BYTES", room * 4096)
    looked_at, evict = [], cache._evict

    def counted(folder):
        looked_at.extend(entries_in(folder))
        return evict(folder)

    monkeypatch.setattr(cache, "_evict", counted)
    for number in range(2 * room):
        cache.store(str(number), OUTPUT)
        assert len(os.listdir(cache_folder)) <= room + 1
    assert len(looked_at) < 10 * 2 * room


def test_a_cache_that_was_never_counted_is_brought_within_its_limit(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10 * 4096)
    cache_folder.mkdir()
    for number in range(30):
        (cache_folder / f"{number}.gpusched").touch()
    cache.store("a", OUTPUT)
    assert len(entries_in(cache_folder)) == 9


def test_the_default_folder_follows_xdg_and_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUSCHED_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.store("a", OUTPUT)
    assert (tmp_path / "gpusched" / "a.gpusched").exists()
    assert (tmp_path / "gpusched").stat().st_mode & 0o077 == 0
