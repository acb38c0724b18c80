"""Compiled kernels are kept by source and CPU, and compiled again when they cannot be read."""

import os
import shutil

import pytest

from tests.helpers import ROOT, finish, python, start

PROGRAM = """
from compressor.kernels.outer import answer
print("answer", answer(), "compiled" if answer.stats.cache_misses else "loaded")
"""
OUTER = """
from compressor.kernels.inner import VALUE
from compressor.kernels.jit import kernel

@kernel
def answer():
    return VALUE
"""
READ_ONLY = """
import errno, os, sys

def refuse_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse_writes)
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package, with a kernel whose constant is in another file."""
    skipped = shutil.ignore_patterns("__pycache__", "bundled")
    kernels = (
        shutil.copytree(ROOT / "compressor", tmp_path / "compressor", ignore=skipped) / "kernels"
    )
    (kernels / "outer.py").write_text(OUTER)
    (kernels / "inner.py").write_text("VALUE = 1")
    return kernels


def run(install, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    return python(PROGRAM, cwd=install.parent.parent, env=env | variables).split()[-2:]


def test_an_upgrade_of_another_file_is_noticed(install):
    assert [run(install), run(install)] == [["1", "compiled"], ["1", "loaded"]]
    (install / "inner.py").write_text("VALUE = 22")
    assert run(install) == ["22", "compiled"]
    assert len(list(install.glob("__pycache__/*.nbc"))) == 1


@pytest.mark.slow
def test_each_cpu_has_its_own_file_and_a_damaged_one_is_replaced(install):
    assert run(install) == run(install, NUMBA_CPU_NAME="generic") == ["1", "compiled"]
    files = list(install.glob("__pycache__/*.nbc"))
    assert len(files) == 2 and run(install) == ["1", "loaded"]
    for damage in (lambda data: b"", lambda data: data[:-99], lambda d: d[:500] + b"?!" + d[502:]):
        for file in files:
            file.write_bytes(damage(file.read_bytes()))
        assert run(install) == ["1", "compiled"]
    assert run(install) == ["1", "loaded"]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_filled_cache_is_read_where_nothing_can_be_written(install, tmp_path, is_named):
    named = {"NUMBA_CACHE_DIR": str(tmp_path / "named")} if is_named else {}
    assert run(install, **named) == ["1", "compiled"]
    # Root may write anywhere, so this program is refused as a read-only mount would refuse it.
    (install.parent / "__init__.py").write_text(READ_ONLY)
    assert run(install, **named) == ["1", "loaded"]
    assert run(install, **named, NUMBA_CPU_NAME="generic") == ["1", "compiled"]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_numba_without_its_compiler_is_refused_in_one_line(corpus, out):
    flags = "--input_file", corpus, "--output_dir", out
    code, log = finish(start("run", *flags, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}))
    assert code == 1 and log.startswith("Error: NUMBA_DISABLE_JIT is set") and log.count("\n") == 1
