"""Inputs by URL, on a mock object store and a loopback web server."""

import gzip
import os
import random
from http.server import SimpleHTTPRequestHandler
from itertools import chain
from pathlib import Path
from unittest.mock import Mock

import datasets
import fsspec
import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.mock_store import MockStore
from compressor import file_systems, storage
from compressor.records.json_sources import JsonSource
from compressor.threads import ordered_map
from tests.helpers import (
    NO_MODEL,
    records,
    stored_texts,
    swap_lines,
    texts_of,
    write_jsonl,
)

FAST = ["--segmentation", "none", "--drop_text"]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(file_systems, "RETRY_SECONDS", 0.001)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """24 MB in each file."""
    folder, rng = tmp_path_factory.mktemp("large"), random.Random(0)
    rows = [{"id": i, "text": rng.randbytes(4000).hex()} for i in range(3000)]
    data = write_jsonl(folder / "a.jsonl", rows).read_bytes()
    (folder / "c.json.gz").write_bytes(gzip.compress(data, 0))
    pq.write_table(pa.Table.from_pylist(rows), folder / "b.parquet", 300)
    return folder


def declare(ew, out):
    """The command that declares a folder also reads its input's first record."""
    ew("run", "--input_file", write_jsonl(out.with_name("z.jsonl"), []), "--output_dir", out, *FAST)


@pytest.mark.parametrize(("name", "count"), [("a.jsonl", 4), ("b.parquet", 4), ("c.json.gz", 1)])
@pytest.mark.parametrize("place", ["store", "web"])
def test_a_shard_downloads_little_more_than_its_share(place, name, count, large, web, ew, out):
    url = f"{web.serve(large) if place == 'web' else MockStore.serve(large)}/{name}"
    shard = ["--num_processes", count, "--process_id", count // 2]
    declare(ew, out)
    log = ew("run", "--input_file", url, "--output_dir", out, *FAST, *shard)
    read = int(log.partition(" records")[0].rpartition(" ")[2].replace(",", ""))
    share = (large / name).stat().st_size * read / 3000
    sent = web.sent if place == "web" else MockStore.sent
    assert read >= 600 and 0.99 * share <= sent <= 1.1 * share + 2e6


def test_planning_looks_at_many_files_at_once_and_reads_little(large, ew, tmp_path, out):
    for number in range(200):
        (tmp_path / "in" / str(number % 5)).mkdir(parents=True, exist_ok=True)
        name = ("a.jsonl", "b.parquet", "c.json.gz")[number % 3]
        os.link(large / name, tmp_path / "in" / str(number % 5) / f"{number}{name}")
    url = MockStore.serve(tmp_path / "in")
    flags = ["--dry_run", "--skip_disk_check", "--num_processes", 8, *FAST]
    flags += [f"--include=*{suffix}" for suffix in (".jsonl", ".parquet", ".json.gz")]
    assert "200 file(s)" in ew("launch", "--input_file", url, "--output_dir", out, *flags)
    assert MockStore.sent < 200 * 40_000 and MockStore.requests < 200 * 12
    assert len(MockStore.threads) > 1


def test_passing_faults_are_retried_at_the_byte(web, ew, tmp_path, out):
    rows = records(2000, 1500)
    data = write_jsonl(tmp_path / "in" / "a.jsonl", rows).read_bytes()
    (tmp_path / "in" / "a.jsonl").unlink()
    (tmp_path / "in" / "a.jsonl.gz").write_bytes(data := gzip.compress(data, 0))
    seen = set()

    def fault(handler):
        """Each request fails twice: with a 503, and then with a body that is cut off."""
        key = handler.command, handler.path, handler.headers["Range"]
        if (key, 503) not in seen:
            seen.add((key, 503))
            return handler.send_error(503) or True
        if key[2] and key not in seen:
            seen.add(key)
            handler.send_response(206)
            handler.send_header("Content-Length", 99)
            handler.end_headers()
            return handler.wfile.write(b"cut")
        return None

    web.fault = fault
    declare(ew, out)
    log = ew("run", "--input_file", f"{web.serve(tmp_path / 'in')}/", "--output_dir", out, *FAST)
    assert stored_texts(out) == texts_of(rows) and "trying again" in log
    assert len(data) <= web.sent < len(data) + 100_000


def test_a_lasting_fault_is_named_and_the_work_is_kept(large, web, ew, out):
    def fault(handler):
        start = int((handler.headers["Range"] or "=0-").partition("=")[2].partition("-")[0])
        return 5_000_000 < start < 6_000_000 and (handler.send_error(503) or True)

    web.fault, url = fault, web.serve(large)
    command = ["run", "--output_dir", out, *FAST, "--num_processes", 4, "--input_file"]
    said = ew.refuses(*command, f"{url}/a.jsonl")
    assert "a.jsonl cannot be read at byte 5," in said and "503" in said
    web.fault, web.sent = lambda handler: None, 0
    assert "Resuming after" in ew(*command, f"{url}/a.jsonl") and web.sent < 2_000_000  # of 6 MB
    assert "does not exist" in ew.refuses(*command, f"{url}/b.jsonl") and "again" not in ew.log


def test_last_modified_tells_of_an_edit(web, ew, tmp_path, out):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": f"{i:04}" * 200} for i in range(400)])
    url = f"{web.serve(tmp_path)}/a.jsonl"
    command = ["run", "--input_file", url, "--output_dir", out, *NO_MODEL, "--num_processes", 2]
    ew(*command)
    swap_lines(path, 9, 377)
    os.utime(path, (1, 1))
    assert "changed since" in ew.refuses(*command, "--process_id", 1)


def test_a_small_file_on_a_server_without_ranges(web, ew, corpus, out):
    url = f"{web.serve(corpus.parent, SimpleHTTPRequestHandler)}/{corpus.name}"
    code, log = ew.call("run", "--input_file", url, "--output_dir", out, *NO_MODEL)
    assert code == 0 and stored_texts(out) == texts_of(records()), log


def test_remote_trees_and_mirrored_outputs(ew, tmp_path, out):
    for name in ("x/a.jsonl", "y[1]/a.jsonl"):
        write_jsonl(tmp_path / "in" / name, [{"text": name}])
    url = MockStore.serve(tmp_path)
    ew("run", "--input_file", f"{url}/in/**", "--output_dir", out, *NO_MODEL)
    assert stored_texts(f"file://{out}") == ["x/a.jsonl", "y[1]/a.jsonl"]
    options = {"input_format": "text", "recipe": "general-v1"}
    assert stored_texts(f"{url}/in/y[1]", **options) == ['{"text": "y[1]/a.jsonl"}\n']


def test_a_job_stays_with_the_hub_commit_that_it_began_with(ew, tmp_path, out, monkeypatch):
    """The mock Hub has a folder for each commit, which `datasets` itself then reads."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    old, new, real = "a" * 40, "b" * 40, datasets.load_dataset_builder
    for commit in (old, new):
        for number in range(2):
            write_jsonl(tmp_path / f"r@{commit}" / f"train-{number}.jsonl", [{"text": commit}])
    refs = {None: old, "v2": new}

    def builder(name, config, revision):
        return real(str(tmp_path / f"r@{refs.get(revision, revision)}"), config)

    monkeypatch.setattr(datasets, "load_dataset_builder", builder)
    command = ["run", "--input_file", "hf:org/r", "--output_dir", out, *NO_MODEL]
    ew(*command, "--num_processes", 2)
    refs[None] = new
    assert f"stays with {old}" in ew(*command, "--num_processes", 2, "--process_id", 1)
    ew("merge", "--output_dir", out)
    assert "Already done" in ew(*command, "--num_processes", 2) and stored_texts(out) == [old] * 2
    assert "content changed" in ew.refuses(*command, "--num_processes", 2, "--revision", "v2")
    ew(*command, "--overwrite")
    assert stored_texts(out) == [new] * 2
    assert stored_texts("hf:org/r", revision=old, recipe="general-v1") == [old] * 2


def exporting(tmp_path):
    for name in "ab":
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", records())
    url = MockStore.serve(tmp_path)
    flags = ["--recipe", "general-v1", "--format", "megatron", "--shard_size", 1000]
    return url, ["export", "--input_file", f"{url}/in", *flags, "--output_dir"]


def test_exporting_from_a_store_to_a_store(ew, tmp_path):
    url, command = exporting(tmp_path)
    ew(*command, f"{url}/out")
    assert "80 documents" in ew("verify", "--input_file", f"{url}/out")


def test_an_export_that_stored_a_listings_dates_goes_on(ew, tmp_path, out, monkeypatch):
    _, command = exporting(tmp_path)
    with monkeypatch.context() as earlier:
        spelled = file_systems.stamp_in
        earlier.setattr(file_systems, "stamp_in", lambda i: spelled(i).replace("tzutc", "tzlocal"))
        ew(*command, out, "--num_processes", 2)
    ew(*command, out, "--num_processes", 2, "--process_id", 1)
    assert "80 documents" in ew("verify", "--input_file", out)


@pytest.mark.parametrize("name", ["export", "run"])
def test_a_cached_listing_hides_no_change(name, ew, tmp_path, out, monkeypatch):
    url, command = exporting(tmp_path)
    command = (
        command if name == "export" else ["run", "--input_file", f"{url}/in", *FAST, "--output_dir"]
    )
    read, edits = JsonSource.read, []

    def edited_meanwhile(source, start, stop):
        yield from read(source, start, stop)
        if stop == source.size() and not edits:
            edits.append(swap_lines(tmp_path / "in" / source.label.rpartition("/")[2], 3, 4))

    monkeypatch.setattr(JsonSource, "read", edited_meanwhile)
    assert "changed while it was read" in ew.refuses(*command, out)


def test_a_mistyped_bucket_is_not_created(ew, tmp_path):
    url, command = exporting(tmp_path)
    said = ew.refuses(*command, f"{url}-typo/out")
    assert "cannot be written to: The specified bucket does not exist" in said
    assert not Path(f"{tmp_path}-typo").exists()


class StatusAsCode(Exception):
    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("fault", "tries"),
    [(OSError("Forbidden: b/o\nno access"), 1), (StatusAsCode(401), 1), (StatusAsCode(503), 8),
     (OSError("Connection reset"), 8)],
)  # fmt: skip
def test_faults_as_gcsfs_reports_them(fault, tries):
    request = Mock(side_effect=fault)
    with pytest.raises(type(fault)):
        file_systems.retried(request)
    assert request.call_count == tries


def test_threads_share_the_hubs_listings(monkeypatch):
    """No request is made: a file system is only created."""
    url, copies = "hf://datasets/org/name/a.jsonl", []
    hub, path = file_systems.of(url)
    assert path == fsspec.core.url_to_fs(url)[1]
    monkeypatch.setattr(huggingface_hub.HfFileSystem, "__init__", lambda *_, **__: copies.append(1))

    def systems(_):
        return file_systems.of(url), (storage.path_of(url).with_name("b").fs, path)

    assert {*chain(*ordered_map(systems, range(9), 4))} == {(hub, path)} and not copies
