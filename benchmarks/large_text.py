"""Over 200 MB of code and prose in which no document repeats, and that nothing was fitted on."""

import gzip
import json
import random
from functools import cache
from pathlib import Path

from benchmarks import corpora, general_text
from benchmarks.archives import download, members
from benchmarks.corpora import Corpus

# package: its files, and the most bytes to take
CODE = {
    "transformers==4.47.1": (r"\.py$", 30_000_000),
    "ansible==11.1.0": (r"\.(py|yml)$", 40_000_000),
    "scipy==1.14.1": (r"\.py$", 10_000_000),
    "deb:libboost1.74-dev": (r"\.hpp$", 30_000_000),
    "deb:rust-src": (r"/compiler/.*\.rs$", 20_000_000),
}
PROSE = {
    "deb:linux-doc-6.1": r"\.rst\.gz$",
    "deb:dict-gcide": r"\.dict\.dz$",
    "deb:perl-doc": r"\.pod$",
}


def _records() -> list[dict[str, str]]:
    found = [
        record
        for package, (files, most) in CODE.items()
        for record in corpora.documents(package, Corpus("", files, 200_000, most, False))
    ]
    for package, files in PROSE.items():
        for path, data in members(download(package), files):
            data = gzip.decompress(data) if path.endswith("z") else data
            found += general_text.prose(package, path, data.decode(errors="ignore").split("\n"))
    distinct = {r["text"]: {key: r[key] for key in ("package", "path", "text")} for r in found}
    return random.Random(0).sample(list(distinct.values()), len(distinct))


def fetch() -> Path:
    return corpora.stored("large", _records)


def fetch_english() -> Path:
    """News and parliament's proceedings, in which phrases repeat no more than in any prose."""

    def make() -> list[dict[str, str]]:
        files = r"corpora/(abc/\w+\.txt|europarl_raw/english/.*\.en|reuters/t\w+/\d+)$"
        found = sorted(members(download(general_text.NLTK), files))
        lines = (
            line for _, data in found for line in general_text.paragraphs(data.decode("latin-1"))
        )
        return list(general_text.prose(general_text.NLTK, "English", dict.fromkeys(lines)))

    return corpora.stored("large-english", make)


def texts(path: Path | None = None) -> list[str]:
    with (path or fetch()).open() as lines:
        return [json.loads(line)["text"] for line in lines]


@cache
def size() -> int:
    return sum(len(text.encode()) for text in texts())
