import base64
import gzip
import io
import json
import os
import re
import sys
import warnings
from types import SimpleNamespace

import nbclient
import nbformat
import pytest

from compressor import Codec, Tokenizer, telemetry
from compressor.analysis import Study, plots, views
from compressor.analysis.collisions import Collisions
from tests.helpers import NO_MODEL, ROOT, SAMPLE, TEXTS, records, write_jsonl

HOSTILE = "</pre><script>alert(1)</script> $\\bad{$ \x1b[2J é你"


@pytest.mark.slow
def test_figures_come_from_the_stored_symbols_and_one_scoring(ew, corpus, out):
    log = ew("run", "--input_file", corpus, "--output_dir", out, "--base_global_quantile", 0.7,
             "--drop_text")  # fmt: skip
    study, spans = Study.load(out), []
    ratio = study.text_bytes / len(study.symbols)
    assert f"{ratio:.2f} bytes per symbol" in log and f"{ratio:.2f}" in ew(
        "inspect", "--input_file", out
    )
    remove = telemetry.add_callback(spans.append)
    by_quantile, by_bits = study.ratio_by_quantile([0.7, 0.9, 1]), study.ratio_by_threshold([3, 9])
    remove()
    assert [span.name for span in spans].count("scoring") == 1
    assert by_quantile[0.7] < by_quantile[0.9] < by_quantile[1]
    recut = Study.load(out, global_threshold=9)
    assert by_bits[3] < by_bits[9] == recut.text_bytes / len(recut.symbols)
    assert by_quantile[0.7] == pytest.approx(ratio, rel=0.01)
    assert study.window_lengths().sum() == study.text_bytes


def test_a_large_output_is_sampled_from_end_to_end(ew, tmp_path, out):
    ew(
        "run",
        "--input_file",
        write_jsonl(tmp_path / "a.jsonl", records(5000)),
        "--output_dir",
        out,
        *NO_MODEL,
    )
    ids = [item.fields["id"] for item in Study.load(out, sample_bytes=60_000).items]
    assert 50 < len(ids) < 400 and min(ids) < 200 and max(ids) > 4800


def test_document_text_stays_text(ew, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"path": HOSTILE, "text": HOSTILE}])
    study = Study.load(path)
    pages = (views.predictability(study, "path"),)
    pages += (views.page(study, study.compare(by="path"), {}, study.items, 999),)
    for html in (views.windows_html(study, study.items[0]), *pages):
        assert "<script" not in html and "&lt;" in html
    assert views.windows_text(study, study.items[0], 999, False).replace(
        "|", ""
    ) == views.printable(HOSTILE)
    assert "\x1b" not in ew("inspect", "--input_file", path, "--by", "path")
    coloured = ew("inspect", "--input_file", path, "--color")
    assert "\x1b[30;48" in coloured and "\x1b[2J" not in coloured
    for figure in (plots.ratios(study, "path"), plots.scores(study, study.items[0])):
        figure.savefig(io.BytesIO())


def test_recipes_are_compared_with_bpe_by_a_field(ew, tmp_path, out):
    path = write_jsonl(tmp_path / "a.jsonl", [{**r, "text": r["text"][:500]} for r in SAMPLE])
    ew("run", "--input_file", path, "--output_dir", out, "--recipe", "general-v1")
    english = [r["text"][:500] for r in SAMPLE if r["language"] == "English"]
    ids = Tokenizer.load("general-v1").encode_batch(english, add_special_tokens=False)
    size = sum(len(text.encode()) for text in english)
    ratio = f"{size / sum(map(len, ids)):.2f}"
    for source, first in ((out, ["stored", "general-v1"]), (path, ["general-v1"])):
        ew("inspect", "--input_file", source, "--by", "language", "--recipe", "general-v1",
           "--recipe", "code-v1", "--documents", 0)  # fmt: skip
        table = ew.stdout.split("symbol:\n")[1].partition("\n\n")[0]
        header, *rows = (re.split(r"  +", line) for line in table.splitlines())
        assert header == ["language", "Bytes", *first, "code-v1", "code BPE", "general BPE", "gzip"]
        (row,) = (row for row in rows if row[0] == "English")
        assert row[1 : 2 + len(first)] == [f"{size:,}", *[ratio] * len(first)] and len(rows) == 5
    assert "no document has a short field 'lang'" in ew.refuses(
        "inspect", "--input_file", out, "--by", "lang"
    )


def test_the_comparison_gives_the_papers_measures(ew, tmp_path, out):
    rows = [
        {"text": row["text"][:900], "meta": {"language": row["language"], "notes": "x" * 600}}
        for row in SAMPLE
    ]
    path, page = write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "new" / "page.html"
    ew("run", "--input_file", path, "--output_dir", out, "--fuzzy", "--output_window_size", 8)
    Tokenizer.load("general-v2").save(tmp_path / "stock")
    stock = str(tmp_path / "stock" / "tokenizer.json")
    ew("inspect", "--input_file", out, "--recipe", "general-v2", "--tokenizer", stock, "--json",
       "--by", "meta.language", "--groups", 2, "--compression_rate", 0.5,
       "--html", page)  # fmt: skip
    found = json.loads(ew.stdout)
    assert [group["name"] for group in found["groups"]] == ["Python", "JavaScript", "(2 more)"]
    assert sum(group["documents"] for group in found["groups"]) == len(rows)
    fuzzy, general, theirs, zipped = found["overall"]["compressors"].values()
    texts = [row["text"] for row in rows]
    size = sum(len(text.encode()) for text in texts)
    ids = sum(map(len, Tokenizer.load("general-v2").encode_batch(texts, add_special_tokens=False)))
    assert general["bytes_per_symbol"] == theirs["bytes_per_symbol"] == size / ids
    assert general["mixed_bytes_per_symbol"] == pytest.approx(size / (ids / 2 + size / 2))
    assert 0.1 < general["edit_distance"] == theirs["edit_distance"] < 0.6 < zipped["edit_distance"]
    assert general["collisions"]["segment_share"] == theirs["collisions"]["segment_share"] == 0
    assert fuzzy["collisions"]["segment_share"] > 0.05 and fuzzy["collisions"]["examples"]
    for chunks in fuzzy["collisions"]["examples"]:
        assert len({ids.tobytes() for ids in Codec.load(out).encode_batch(chunks)}) == 1
    html = page.read_text()
    assert "(2 more)" in html and not re.search('<script|src=(?!"data:)|href=', html)
    pictures = [base64.b64decode(png) for png in re.findall('png;base64,([^"]+)', html)]
    assert len(set(pictures)) == 7 and all(png.startswith(b"\x89PNG") for png in pictures)
    compared = Study.load(out).compare(["general-v2"])
    assert compared.overall.compressors["stored"].edit_distance == fuzzy["edit_distance"]
    assert "segments collide" in plots.collisions(compared).axes[0].get_title()


def test_collisions_are_counted_as_the_paper_does():
    symbols = {b"return x": b"1", b"return x ": b"1", b"a": b"2", b"abc": b"2", b"z": b"3"}
    found = Collisions.among([*symbols, b"z", b"z", b"a"], symbols)
    assert (found.segment_share, found.close_share) == (5 / 8, 1 / 2)
    assert found.counts == ((1, 1), (2, 2)) and ("a", "abc") in found.examples


def test_the_figures_of_a_fitted_recipe_agree_and_show_any_script(tmp_path):
    text = "สวัสดี नमस्ते 你好 é"
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text}])
    study = Study.load(source, recipe="general-v2", model="code-v1")
    by_model = Study.load(source, recipe="code-v1")
    assert study.ratio_by_quantile([0.9])[0.9] == by_model.items[0].ratio
    assert plots.comparison(study).axes[0].get_yticklabels()[0].get_text() == study.name
    figure = plots.scores(study, study.items[0])
    drawn = (label.get_text() for label in figure.axes[0].texts)
    assert "".join(chr(int(one[2:], 16)) if one[1:] else one for one in drawn) == text
    with warnings.catch_warnings(action="error"):  # of a missing glyph
        figure.savefig(io.BytesIO())


@pytest.mark.parametrize("recipe", [None, "code-v1", "general-v2"])
@pytest.mark.slow
def test_the_notebook_runs(recipe, ew, corpus, out, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    book = nbformat.read(ROOT / "notebooks" / "compression_ratios.ipynb", 4)
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    if on_output := recipe is not None:
        write_jsonl(corpus.with_name("more.jsonl"), SAMPLE[:40])
        ew("run", "--input_file", corpus.parent, "--output_dir", out, "--recipe", recipe)
        cells[0].source = cells[0].source.replace("FOLDER = None", f"FOLDER = {str(out)!r}")
    nbclient.NotebookClient(book, timeout=600).execute()
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert sum("image/png" in data for data in shown) == 4
    tables = "".join(data.get("text/html", "") for data in shown)
    assert ("79 documents" in tables) == on_output and "general BPE" in tables
    assert "Choose " in tables


@pytest.mark.parametrize(
    ("bits", "said"), [(1.01, "Choose dense."), (1.05, "Choose a BPE, such as &lt;b&gt;.")]
)
def test_the_advice_is_the_densest_of_those_that_are_learned_well(bits, said):
    def result(name, ratio, bits, is_recipe=True, lossless=True):
        figures = {"bytes_per_symbol": ratio, "bits_per_byte": bits}
        return SimpleNamespace(name=name, is_recipe=is_recipe, lossless=lossless, **figures)

    results = [
        result("dense", 5, bits),
        result("<b>", 4, 1, False),
        result("fuzzy", 9, 0.5, True, False),
    ]
    assert said in views.advice(SimpleNamespace(results=results))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_study_says_when_it_has_only_a_part(tmp_path, name):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(lines) if "gz" in name else lines)
    assert Study.load(path).summary()["Sample"].endswith("the whole input")
    assert "only a part" in Study.load(path, sample_bytes=20_000).summary()["Sample"]
