"""Installed outside the checkout, the package runs the main job and disturbs no other."""

import inspect
import json
import math
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

import compressor
from compressor import bundled
from compressor.cli import main
from tests import llama_cpp
from tests.helpers import (
    ALARM_WORDS,
    ROOT,
    TEXTS,
    python,
    read_jsonl,
    records,
    start,
    succeed,
    without_codes,
    write_jsonl,
)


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


def code_in(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return blocks


@pytest.fixture
def reader(ew, tmp_path, monkeypatch):
    """A folder in which to follow a page, with the programs on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return tmp_path


SLOW_PAGES = [pytest.param(f"docs/{p}.md", marks=pytest.mark.slow) for p in ("tokenizer", "export")]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/library.md", "docs/trainer.md", "docs/blt.md", *SLOW_PAGES]
)
def test_the_python_in_the_docs_runs(page, ew, reader):
    write_jsonl(reader / "data" / "a.jsonl", records())
    ew("run", "--input_file", "data", "--output_dir", "out")
    python("\n".join(code_in(page, "python")))


def test_the_readme_shows_what_its_commands_print(ew, reader):
    (reader / "data").mkdir()
    shutil.copy(bundled.SAMPLE_TEXT, reader / "data")
    (session,) = code_in("README.md", "console")
    for command, *shown in (part.splitlines() for part in session.split("$ ")[1:]):
        assert shown[0] in succeed(start(command, program=["sh", "-ec"])).splitlines()
    demo = succeed(start(ROOT / "docs" / "show_windows.py", "out", program=[sys.executable]))
    assert "|" in demo and len(demo.splitlines()) < 16


def test_only_comparing_with_a_bpe_needs_tokenizers(reader):
    write_jsonl(reader / "a.jsonl", [{"text": text} for text in TEXTS])
    log = python(
        "import sys; sys.modules['tokenizers'] = None\n"
        "from compressor.cli.main import invoke, program\n"
        "lines = [f'{line} --input_file a.jsonl' for line in sys.argv[1:]]\n"
        "print([invoke(program, '', line.split()) for line in lines])",
        "export --recipe general-v2 --format bin --output_dir flat",
        "inspect --recipe general-v2",
        "evaluate --recipe general-v2",
        "evaluate --bpe line",
    )
    assert "[0, 0, 0, 1]" in log and log.count("pip install 'tokenizers<1'") == 3
    assert (reader / "flat" / "tokenizer.json").exists()


@pytest.mark.slow
def test_the_tutorial(reader):
    (reader / "data").mkdir()
    for number, text in enumerate(TEXTS):
        (reader / "data" / f"{number}.md").write_text(text)
    llama_cpp.program("llama-server")
    (prepare, serve, ask), (train, tune) = (
        code_in("docs/tutorial.md", k) for k in ("sh", "python")
    )
    succeed(start(prepare, program=["sh", "-ec"]))
    log = python(f"import torch; torch.manual_seed(0)\n{train}")
    losses = [float(loss) for loss in re.findall(r"'loss': '?([\d.]+)", log)]
    assert losses[-1] < min(losses[0] - 0.5, math.log(65_536) - 2)
    for name in ("data", "out", "checkpoints"):
        shutil.rmtree(reader / name)
    python(f"import sys; sys.modules['compressor'] = None\n{tune}")
    convert, serve = serve.splitlines()
    succeed(start(convert, program=["sh", "-ec"]))
    port = llama_cpp.free_port()
    with llama_cpp.server(*serve.removesuffix("--port 8080").split()[1:], port=port):
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        said = succeed(start(ask.replace("8080", str(port)), program=["sh", "-ec"], env=direct))
    (answer,) = json.loads(said)["choices"]
    assert (answer["message"]["content"], answer["finish_reason"]) == (
        "A very small model.",
        "stop",
    )


def test_the_docs_name_every_flag():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = [command for command in main.program.commands.values() if not command.hidden]
    flags = {option.opts[0] for command in commands for option in command.params}
    assert [f for f in flags if f.startswith("--") and not re.search(rf"{f}\b", text)] == []


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links, broken = 0, []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target, links = page.parent / path if path else page, links + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert links > 100 and broken == []


def test_every_benchmark_has_its_table_in_the_docs():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    benchmarks = re.findall(r'^    "(\w+)": ', (ROOT / "benchmarks/run.py").read_text(), re.M)
    tables = re.findall(r"<!-- (\w+) -->\n(?:\|.*\|\n){3,}<!-- end -->", text)
    assert "learning" in tables and sorted(tables) == sorted(benchmarks)


def test_every_public_name_and_argument_has_a_docstring():
    """A class that the reference shows as `Name()` is made by a method, and not called."""
    page, public = (ROOT / "docs" / "api.rst").read_text(), {}
    for name, is_made, members in re.findall(r":: ([\w.]+)(\(\))?(?:\n +:members: (.*))?", page):
        owner = pkgutil.resolve_name(name)
        public[name] = owner, not is_made
        public |= {f"{name}.{m}": (getattr(owner, m), True) for m in members.split(", ") if m}
    assert {f"compressor.{name}" for name in compressor.__all__} <= public.keys()
    missing = []
    for name, (value, is_called) in public.items():
        text = inspect.getdoc(value) or ""
        arguments = inspect.signature(value).parameters if is_called and callable(value) else ()
        missing += [
            f"{name}: {a}"
            for a in arguments
            if a != "self" and not re.search(rf"`{a}`|\b{a}:", text)
        ]
        missing += [] if text else [name]
    assert missing == []


@pytest.mark.slow
def test_the_readmes_example_of_the_papers_way_runs(ew, reader):
    write_jsonl(reader / "data" / "a.jsonl", records(6, 100))
    (example,) = code_in("README.md", "bash")
    example = example.replace("3 --num_processes 64", "0 --num_processes 1").replace("cuda", "cpu")
    succeed(start(example.replace("size 16", "size 9"), program=["sh", "-ec"]))
    assert "6 records" in ew("verify", "--input_file", "out")
    settings = json.loads((reader / "out" / "a.jsonl.manifest.json").read_text())["job"]["settings"]
    assert settings["base_global_quantile"] == 0.9 and settings["iterative_compress"]
