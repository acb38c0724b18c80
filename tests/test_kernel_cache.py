"""Compiled kernels are kept by source and CPU, and compiled again when they cannot be read."""

import os
import shutil

import pytest

from tests.helpers import ROOT, python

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


def test_each_cpu_has_its_own_file_and_a_damaged_one_is_replaced(install):
    assert run(install) == run(install, NUMBA_CPU_NAME="generic") == ["1", "compiled"]
    files = list(install.glob("__pycache__/*.nbc"))
    assert len(files) == 2 and run(install) == ["1", "loaded"]
    for damage in (lambda data: b"", lambda data: data[:-99], lambda d: d[:500] + b"?!" + d[502:]):
        for file in files:
            file.write_bytes(damage(file.read_bytes()))
        assert run(install) == ["1", "compiled"]
    assert run(install) == ["1", "loaded"]
