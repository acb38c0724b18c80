"""Installed outside the checkout, the package runs the main job and disturbs no other."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from compressor.cli import main
from tests.helpers import ALARM_WORDS, ROOT, read_jsonl, records, start, succeed, without_codes


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("compressor", "cli", "kernels"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *words], check=True)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.slow
def test_installed_elsewhere(way, repository, corpus, tmp_path):
    def run(*command):
        return succeed(start(*command, program=[], cwd=tmp_path))

    source = f"git+{repository.as_uri()}"
    if way == "wheel":  # by way of the sdist
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
        source = next(tmp_path.glob("*.whl"))
    venv.create(tmp_path / "env", symlinks=True)
    site, programs = next(tmp_path.glob("env/lib/*/site-packages")), tmp_path / "env" / "bin"
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(
        programs / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "-I",
        source,
    )

    def files(root):
        found = (p.relative_to(root) for name in ("*", "*/*", "*/*/*") for p in root.glob(name))
        return {path for path in found if "__pycache__" not in path.parts}

    assert files(site / "compressor") == files(ROOT / "compressor")
    assert {p.name for p in site.iterdir() if not p.suffix} == {"compressor"}
    log = run(programs / "entropy-split", "--input_file", corpus, "--output_dir", "s")
    log += run(
        programs / "entropy-compress", "--input_file", f"s/{corpus.name}", "--output_dir", "c"
    )
    log += run(programs / "entropy-window", "verify", "--input_file", "c")
    assert not re.search(ALARM_WORDS, log)
    assert without_codes(read_jsonl(tmp_path / "c" / corpus.name)) == records()
    code = "import compressor.kernels.walk as w, transformers.models.llama.modeling_llama; print(w)"
    assert str(site) in run(programs / "python", "-c", code)


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_python_in_the_docs_runs(page, ew, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ew("run", "--input_file", corpus, "--output_dir", "out")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    succeed(start("\n".join(blocks), program=[sys.executable, "-c"]))


def test_the_docs_name_every_flag():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = [c for name, c in main.program.commands.items() if name != "slurm_job"]
    flags = {option.opts[0] for command in commands for option in command.params}
    assert [f for f in flags if f.startswith("--") and not re.search(rf"{f}\b", text)] == []
