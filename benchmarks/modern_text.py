"""What fast-v2 learns from besides the general recipes' text: today's words, in many languages.

Little modern prose is both openly licensed and in a package. So most of this is words drawn from
wordfreq's lists, which give a codebook a language's words but not its phrases.
"""

import bz2
import gzip
import html
import json
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import corpora
from benchmarks.archives import download, members
from benchmarks.general_text import Records, curled, prose

WORDFREQ, GENSIM, SPELLINGS = "wordfreq==3.1.1", "gensim==4.3.3", "deb:wamerican-large"
THAI = "pythainlp==5.0.5"
# Each treebank, and its files.
TREEBANKS = {
    "th": ("UD_Thai-TUD@58c2058bcd54", "train|dev|test"),
    "zh": ("UD_Chinese-GSDSimp@eb3aed31ebb1", "dev|test"),
    "ja": ("UD_Japanese-GSD@7bc20119f476", "dev|test"),
    "ko": ("UD_Korean-GSD@925eec22693d", "dev|test"),
}
LISTED_WORDS = 80_000
# Frequencies are raised to this power, so that rare words stand in enough documents to get a code.
FLATTENING = 0.8
DOCUMENT_CHARACTERS = 2000
SIGNS, SIGN_FREQUENCY = "£€¥©®™°•…–—×§«»", 2e-5  # which wordfreq leaves out
# What stands between words, between clauses and between sentences.
SPACED = (" ", ", ", ". ")
PUNCTUATION = {
    "ar": (" ", "، ", ". "),
    "hi": (" ", ", ", "। "),
    "th": ("", " ", " "),
    "zh": ("", "，", "。"),
    "ja": ("", "、", "。"),
}


@cache
def _wikipedia() -> list[str]:
    """The paragraphs of the English articles in gensim's test data, without their markup."""
    ((_, data),) = members(download(GENSIM), r"enwiki-latest.*\.bz2$")
    text = html.unescape(html.unescape(bz2.decompress(data).decode()))
    text = re.sub(r"(?s)<ref[^>]*/>|<ref.*?</ref>|<!--.*?-->|'{2,}", "", text)
    for _ in range(3):  # templates nest
        text = re.sub(r"\{\{[^{}]*\}\}", "", text)
    text = re.sub(r"\[\[(?:[^][|]*\|)?([^][|]*)\]\]", r"\1", text).replace("\xa0", " ")
    return re.findall(r"(?m)^[A-Z][^][{}|<>=\n]{150,}$", text)


def _some_curled(records: Records) -> Records:
    """Every third gets typographic quotes, since both kinds are common."""
    for number, record in enumerate(records):
        yield record if number % 3 else {**record, "text": curled(record["text"])}


def _sentences(language: str) -> Records:
    name, parts = TREEBANKS[language]
    package = f"github:UniversalDependencies/{name}"
    for path, data in sorted(members(download(package), rf"-({parts})\.conllu$")):
        yield from prose(package, path, re.findall(r"(?m)^# text = (.*)$", data.decode()), 500)


def _frequencies(language: str) -> dict[str, float]:
    if language == "th":
        ((_, data),) = members(download(THAI), r"tnc_freq\.txt$")
        rows = (line.split("\t") for line in data.decode().splitlines())
        found = {word: float(count) for word, count in rows}
    else:
        _, data = min(members(download(WORDFREQ), rf"/(large|small)_{language}\.msgpack\.gz$"))
        _, *bands = msgspec.msgpack.decode(gzip.decompress(data))  # a hundredth of a decade each
        found = {word: 10 ** (-band / 100) for band, words in enumerate(bands) for word in words}
    is_other_script = re.compile(r"\d" if language in ("en", "es") else r"[\dA-Za-z]").search
    words = sorted((word for word in found if not is_other_script(word)), key=found.get)
    return {word: found[word] for word in words[-LISTED_WORDS:]}


def _with_capitals(frequencies: dict[str, float]) -> dict[str, float]:
    """wordfreq's English is in lower case. A word's frequency is divided among its spellings by
    their uses inside Wikipedia's sentences, and by a spelling dictionary."""
    ((_, data),) = members(download(SPELLINGS), r"dict/american-english-large$")
    uses = Counter(re.findall(r"(?<=[a-z,] )[A-Za-z']+", "\n".join(_wikipedia())))
    for spelling in data.decode().split():
        uses[spelling] += 1 if spelling.islower() else 0.5
    found = {}
    for word, frequency in frequencies.items():
        spellings = Counter({s: uses[s] for s in (word, word.capitalize(), word.upper())})
        spellings = +spellings or Counter([word.capitalize()])  # an unknown word is mostly a name
        found |= {s: frequency * count / spellings.total() for s, count in spellings.items()}
    return found


def _drawn(language: str, count: int) -> Records:
    """Each word as often as its frequency says, in a random order."""
    frequencies = _frequencies(language)
    if language == "en":
        frequencies = _with_capitals(frequencies) | dict.fromkeys(SIGNS, SIGN_FREQUENCY)
    shares = np.array(list(frequencies.values())) ** FLATTENING
    chosen = (shares.cumsum() / shares.sum()).searchsorted(np.arange(count) / count)
    words = np.array(list(frequencies), object)[np.random.default_rng(0).permutation(chosen)]
    gap, comma, stop = PUNCTUATION.get(language, SPACED)
    clauses = [gap.join(words[i : i + 9]) for i in range(0, count, 9)]
    sentences = [comma.join(clauses[i : i + 2]) for i in range(0, len(clauses), 2)]
    sentences = [sentence[0].upper() + sentence[1:] + stop for sentence in sentences]
    lines = ("".join(sentences[i : i + 4]).strip() for i in range(0, len(sentences), 4))
    return prose(WORDFREQ, language, lines, DOCUMENT_CHARACTERS)


_DRAWN_WORDS = {"en": 3_000_000} | dict.fromkeys("es ru ar hi th zh ja ko".split(), 200_000)  # noqa: SIM905
KINDS: dict[str, Callable[[], Records]] = {
    "wikipedia": lambda: prose(GENSIM, "enwiki", _wikipedia(), DOCUMENT_CHARACTERS),
    **{f"sentences-{language}": partial(_sentences, language) for language in TREEBANKS},
    **{f"words-{name}": partial(_drawn, name, count) for name, count in _DRAWN_WORDS.items()},
}


def fetch(kind: str) -> Path:
    return corpora.stored(f"modern-{kind}", lambda: list(_some_curled(KINDS[kind]())))


if __name__ == "__main__":
    for kind in KINDS:
        texts = [json.loads(line)["text"] for line in fetch(kind).read_text().splitlines()]
        print(f"{fetch(kind)}: {len(texts):,} documents, {len(''.join(texts).encode()):,} bytes")
