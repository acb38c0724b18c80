"""Private things stay in: hidden files, secrets in URLs, file modes, and the machine's details."""

import json
import os
import random
import shutil
import socket
import stat
import struct
import subprocess
import zipfile

import pytest

from compressor import Tokenizer
from compressor.urls import without_secrets
from tests.helpers import (
    DATA,
    NO_MODEL,
    ROOT,
    contents,
    read_jsonl,
    records,
    stored_texts,
    texts_of,
    write_jsonl,
)

PASSWORD, SIGNATURE = "hunter2", "c2lnbmVk"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    def make(files):
        for name, content in files.items():
            (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "repo" / name).write_text(content)
        return tmp_path / "repo"

    return make


@pytest.fixture
def paths_read(ew, out):
    def read(tree, *flags):
        shutil.rmtree(out, ignore_errors=True)
        where = ["--input_file", tree, "--output_dir", out]
        ew("run", *where, "--input_format", "text", *NO_MODEL, *flags)
        return {row["path"] for path in out.glob("*.jsonl") for row in read_jsonl(path)}

    return read


def test_a_checkout_keeps_its_hidden_and_ignored_files(checkout, paths_read):
    private = [".env", ".ssh/id_rsa", "keys.json", "build/a.py", "web/node_modules/x/a.py"]
    repo = checkout(dict.fromkeys(["a.py", "b.json", "web/a.py", *private], "text"))
    checkout({".gitignore": "keys.json\r\n/build/\r\n"})
    assert paths_read(repo) == {"a.py", "b.json", "web/a.py"}
    assert paths_read(repo, "--include", "*.json") == {"b.json"}
    assert paths_read(repo / "**" / "*.py") == {"a.py", "web/a.py"}
    assert paths_read(repo, "--include", "*", "--include", ".env") == paths_read(repo) | {".env"}
    assert paths_read(repo, "--include", "build") == {"build/a.py"}


@pytest.mark.parametrize("seed", range(12))
def test_a_tree_is_read_as_git_reads_it(seed, checkout, paths_read):
    rng = random.Random(seed)
    folders, names = ["", "src/", "src/gen/", "doc/", "doc/src/"], ["a.py", "b.log", "gen", "c d"]
    rules = ["*.log", "!b.log", "gen/", "/src", "src/gen", "**/a.py", "!a.py", "doc/**", "!/doc/"]
    rules += ["c d", "# a.py", "[ab].*", "src/*", "!gen", "?.py", "/*.log", "**/src/*.py"]
    files = [folder + name for folder in folders for name in names if folder + name != "src/gen"]
    repo = checkout(dict.fromkeys([*files, "kept", "doc/kept"], "text"))
    subprocess.run(["git", "init", "-q", repo], check=True)
    for place in (".gitignore", "src/.gitignore", ".git/info/exclude", "../.config/git/ignore"):
        checkout({place: "\n".join(rng.sample(rules, rng.randrange(4)))})
    listing = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    for tree in (repo, repo / "doc"):
        listed = subprocess.run(listing, cwd=tree, check=True, capture_output=True, text=True)
        theirs = {name for name in listed.stdout.split("\0") if name and ".git" not in name}
        assert not theirs or paths_read(tree) == theirs
        assert theirs or tree != repo


@pytest.mark.parametrize("rule", ["global", "excludesFile", "includeIf", "worktree", "ignoreCase"])
def test_gits_own_settings_count_in_a_folder_of_repositories(rule, checkout, paths_read, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", "-C", repo, *identity, *words], check=True, capture_output=True)

    repo = checkout({"one/a.py": "text"}) / "one"
    git("init")
    checkout({"../rules": "secret.txt\n", "../more": "[core]\nexcludesFile = ~/rules\n"})
    if rule == "global":
        checkout({"../.config/git/ignore": "secret.txt\n"})
    elif rule == "excludesFile":
        git("config", "core.excludesFile", tmp_path / "rules")
    elif rule == "includeIf":
        checkout({"../.gitconfig": '[includeIf "gitdir:~/repo/"]\npath = ~/more\n'})
    elif rule == "worktree":
        git("commit", "--allow-empty", "--message=first")
        git("worktree", "add", "../two")
        repo = repo.with_name("two")
        checkout({"one/.git/info/exclude": "secret.txt\n", "two/a.py": "text"})
    else:
        git("config", "core.ignoreCase", "true")
        checkout({"one/.gitignore": "SECRET.*\n"})
    (repo / "secret.txt").write_text("private")
    git("check-ignore", "secret.txt")
    git("config", "core.fsmonitor", f"touch {tmp_path}/ran")
    assert paths_read(repo) == {"a.py"}
    assert {path.partition("/")[2] for path in paths_read(repo.parent)} == {"a.py"}
    assert not (tmp_path / "ran").exists()


def test_an_input_with_an_acl_gives_an_output_for_its_owner_alone(ew, corpus, out):
    """The ACL lets one more user read. The mode then shows the group as a reader too."""
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # tag, rights, id
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(corpus, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    assert stat.S_IMODE(corpus.stat().st_mode) == 0o640
    ew("run", "--input_file", corpus, "--output_dir", out)
    assert stat.S_IMODE((out / corpus.name).stat().st_mode) == 0o600


def test_copies_of_a_private_recipe_stay_private(ew, corpus, tmp_path):
    for name, stored in (("recipe", "format-3/recipe"), ("model", "format-1/model")):
        private = shutil.copytree(DATA / stored, tmp_path / name)
        for path in private.iterdir():
            path.chmod(0o600)
        Tokenizer.load(private).save(tmp_path / "copies" / f"saved-{name}")
        for command in (["run"], ["export", "--format=bin"]):
            place = [
                "--input_file",
                corpus,
                "--output_dir",
                tmp_path / "copies" / (command[0] + name),
            ]
            ew(*command, *place, "--recipe", private)
    copies = [*tmp_path.glob("copies/**/*.safetensors"), *tmp_path.glob("copies/*/tokenizer.json")]
    assert len(copies) > 10 and {stat.S_IMODE(path.stat().st_mode) for path in copies} == {0o600}


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("https://me:pw@host:8/a.jsonl?signature=x&y=1", "https://host:8/a.jsonl"),
        ("https://token@host/a.jsonl", "https://host/a.jsonl"),
        ("https://me:p@ss@host/a@b.jsonl", "https://host/a@b.jsonl"),
        ("sftp://me:pw@host/part-??.jsonl", "sftp://host/part-??.jsonl"),
        ("abfs://container@account/a.jsonl?sig=x", "abfs://container@account/a.jsonl"),
        ("zip://a.jsonl::https://me:pw@host/a.zip?k=v", "zip://a.jsonl::https://host/a.zip"),
        ("403, url='https://host/a?k=v', again", "403, url='https://host/a', again"),
        ("data/what?.jsonl", "data/what?.jsonl"),
    ],
)
def test_the_label_of_a_url(url, label):
    assert without_secrets(url) == label


def signed(base, name, signature=SIGNATURE):
    return f"{base.replace('://', f'://me:{PASSWORD}@')}/{name}?signature={signature}"


def test_a_urls_secrets_are_written_nowhere(web, ew, corpus, out, tmp_path):
    base, said = web.serve(corpus.parent), []
    clean = signed(base, write_jsonl(corpus.with_name("clean.jsonl"), records()).name)
    corpus.write_bytes(corpus.read_bytes() + b"not JSON\n")
    url, skip = signed(base, corpus.name), ["--on_bad_record", "skip"]
    said.append(ew.refuses("run", "--input_file", signed(base, "no.jsonl"), "--output_dir", out))
    said.append(ew.refuses("run", "--input_file", url, "--output_dir", out))
    said.append(ew("run", "--input_file", url, "--output_dir", out, *skip))
    for name, *flags in [
        ("launch", "--num_processes", 2),
        ("launch", "--executor", "slurm", "--max_array_size", 9),
        ("export", "--format", "bin"),
        ("fit", "--portable", "--output_window_size", 10),
        ("train", "--preset", "tiny", "--steps", 2, "--batch_bytes", 256),
    ]:
        where = ["--input_file", url, "--output_dir", tmp_path / f"{name}{len(said)}"]
        said.append(ew(name, *where, *skip, *flags))
    said.append(ew("inspect", "--input_file", clean, "--html", tmp_path / "page.html"))
    said.append(ew("report", out, "--archive", tmp_path / "all.zip", "--trace", tmp_path / "trace"))
    zipfile.ZipFile(tmp_path / "all.zip").extractall(tmp_path / "unpacked")
    written = contents(tmp_path) | {f"message {i}": text.encode() for i, text in enumerate(said)}
    for secret in (PASSWORD, SIGNATURE):
        assert not [name for name, content in written.items() if secret.encode() in content]
    assert f"{base}/{corpus.name}" in said[1]


def test_a_job_goes_on_with_a_new_signature(web, ew, corpus, out):
    base, flags = web.serve(corpus.parent), ["--output_dir", out, "--num_processes", 2]
    ew("run", "--input_file", signed(base, corpus.name), *flags)
    renewed = ["run", "--input_file", signed(base, corpus.name, "bmV3"), *flags]
    assert "Already done" in ew(*renewed)
    ew(*renewed, "--process_id", 1)
    ew("merge", "--output_dir", out)
    assert stored_texts(out) == texts_of(records())


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_an_output_is_no_more_readable_than_its_input(mode, ew, corpus, tmp_path, request):
    umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(umask))
    corpus.write_bytes(corpus.read_bytes() + b"not JSON\n")
    corpus.chmod(mode)
    skip = ["--on_bad_record", "skip"]

    def run(name, source, target, *flags):
        ew(name, "--input_file", tmp_path / source, "--output_dir", tmp_path / target, *flags)

    for shard in range(2):
        run("split", "in", "splits", *skip, "--num_processes", 2, "--process_id", shard)
    run("compress", "splits", "out")
    ew("merge", "--output_dir", tmp_path / "splits", "--keep_parts")
    ew("merge", "--output_dir", tmp_path / "out", "--num_chunks", 2)
    run("decompress", "out", "restored")
    run("run", "in", "tree", "--input_format", "text")
    run("export", "out", "export", "--format", "megatron")
    run("fit", "in", "recipe", *skip, "--portable", "--output_window_size", 10)
    run("train", "in", "model", *skip, "--preset", "tiny", "--steps", 2, "--batch_bytes", 256)
    ew("inspect", "--input_file", tmp_path / "out", "--html", tmp_path / "page.html")
    holding_text = ["**/*.jsonl", "**/*.part", "**/*.rejects", "export/train/*", "page.html"]
    holding_text += ["recipe/codebook.*", "recipe/tokenizer.json", "model/*.safetensors"]
    for pattern in holding_text:
        modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob(pattern)}
        assert modes == {mode}, pattern


@pytest.mark.parametrize("layout", ["lingua-consolidated", "proxy-fork-dcp"])
def test_what_is_published_holds_only_what_coding_needs(layout, ew, corpus, tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    model = shutil.copytree(DATA / "checkpoints" / layout / "0000000010", tmp_path / "secret-run")
    for path in model.rglob("params.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"dump_dir": "/secret-run"}))
    out, public = tmp_path / "out", tmp_path / "public"
    coding = ["--entropy_model_path", model, "--chunk_size", 32, "--output_window_size", 10]
    ew("run", "--input_file", corpus, "--output_dir", out, *coding)
    for kind in ("megatron", "nanotron", "bin", "parquet"):
        ew("export", "--input_file", out, "--output_dir", public / kind, "--format", kind)
    original, text = Tokenizer.load(out), records()[9]["text"]
    original.save(public / "saved")
    loaded = AutoTokenizer.from_pretrained(public / "saved", trust_remote_code=True)
    loaded.save_pretrained(public / "pretrained")
    ids = original.encode(text).tolist()
    shutil.rmtree(model)

    details = [str(tmp_path), "secret-run", "secret-host", str(ROOT)]
    for name, content in contents(public).items():
        assert not [detail for detail in details if detail.encode() in content], name
    for folder in public.iterdir():
        (copy,) = folder.glob("model-*")
        assert {path.name for path in copy.iterdir()} == {"config.json", "model.safetensors"}
        assert Tokenizer.load(folder).encode(text).tolist() == ids


def test_the_stored_copy_of_a_foreign_model(ew, tmp_path):
    stored = DATA / "format-4" / "copied-model"
    plain = write_jsonl(tmp_path / "a.jsonl", [{"text": t} for t in stored_texts(stored)])
    ew("run", "--input_file", plain, "--output_dir", tmp_path / "out", "--recipe", stored)
    assert read_jsonl(tmp_path / "out" / "a.jsonl") == read_jsonl(stored / "a.jsonl")
