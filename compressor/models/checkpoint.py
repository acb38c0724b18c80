"""Recognise a checkpoint by its contents, and read what needs no torch."""

import json
import os
import re
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

from compressor import bundled, permissions, storage
from compressor.errors import CompressorError, first_line, require
from compressor.ids import codes_within
from compressor.option_names import option
from compressor.settings import SplitSettings
from compressor.storage import JsonObject

CONFIG, WEIGHTS, PRIOR = "config.json", "model.safetensors", "prior.json"
TRAINING_STATE, TRAINING_SUMMARY = "training-state.pt", "training.json"
FILES = (CONFIG, WEIGHTS, PRIOR, TRAINING_STATE, TRAINING_SUMMARY)
FORMAT = "entropy-window-model"
HASHED = "hashed"
COPY_VERSION = 3  # of a copy of another program's model, in our format
TRAINED_VERSION = 4  # what `train` writes. Every id of its codebooks fits in their width
BLT_WINDOW = 512
_HASH_WHOLE_UP_TO = 1 << 30

# The names transformers uses for the fields of ModelConfig.
_TRANSFORMERS_NAMES = {
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
    "max_position_embeddings": "max_seqlen",
    "rms_norm_eps": "norm_eps",
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: JsonObject  # in Lingua's names; most sizes come from the tensors instead
    weights: tuple[Path, ...]
    first_byte_id: int = 0
    prefix: str = ""  # of the byte model's tensors, when they sit inside a larger model
    version: int = 0  # of our format, or 0 if it has another
    copy_of: tuple[str, str] | None = None  # the original's fingerprint, and the hash of this copy
    codebook: str | None = None  # the fingerprint of the one that `train` made for it

    @property
    def is_ours(self) -> bool:
        """If so, its files hold nothing but the model."""
        return self.version > 0

    @property
    def is_hashed(self) -> bool:
        """If not, it is a transformer."""
        return self.config.get("kind") == HASHED

    @property
    def is_blt(self) -> bool:
        return self.first_byte_id > 0

    def readers(self) -> permissions.Readers:
        return permissions.common(map(permissions.readers_of, self.weights))

    def completed(self, split: SplitSettings) -> SplitSettings:
        """The settings with this model's defaults."""
        has_words = self.is_hashed and self.config.get("has_words", True)  # as version 2 says it
        score = self.config.get("score", "word" if has_words else "surprisal")
        return split.completed(score if self.is_hashed else "surprisal", self.is_blt)

    def codes(self, bits: int, is_fuzzy: bool) -> int:
        """How many codes its codebook of this width has."""
        ids_fit = self.version == TRAINED_VERSION or (
            self.is_hashed and bits == 16 and not is_fuzzy
        )
        return codes_within(bits) if ids_fit else 1 << bits

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the settings and weight files. A copy goes by that of its original."""
        if self.copy_of is None:
            return self._hash()
        require(self._hash() == self.copy_of[1], f"the model in {self.folder} is damaged")
        return self.copy_of[0]

    def _hash(self) -> str:
        """A hash of the config and the weights."""
        stats = ((path, path.stat()) for path in self.weights)
        hashes = [_file_hash(path, s.st_size, (s.st_ino, s.st_ctime_ns)) for path, s in stats]
        return storage.digest([self.config, hashes])

    def check_chunk_size(self, chunk_size: int) -> None:
        context = self.config.get("max_seqlen", chunk_size)  # a hashed model takes no chunks
        require(
            chunk_size <= context,
            f"{option('chunk_size', chunk_size)} is longer than the context of the model in "
            f"{self.folder}; use {context} or less",
        )


@lru_cache(maxsize=64)
def _file_hash(path: Path, size: int, version: object) -> str:
    """A file over 1 GiB is sampled. `version` tells the cache when the file has changed."""
    if size <= _HASH_WHOLE_UP_TO:
        return storage.file_digest(path)
    with path.open("rb") as file:
        return storage.sampled_digest(file, size, 4096, 1 << 16)


def holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (CONFIG, "params.json"))


def holds_trained_model(folder: Path) -> bool:
    """Whether `train` has written here, or has begun to."""
    config = folder / CONFIG
    has_config = config.is_file() and FORMAT.encode() in config.read_bytes()
    return has_config or (folder / TRAINING_STATE).is_file()


def locate(name: storage.StrPath | None) -> Checkpoint:
    """The checkpoint of a bundled name, a folder or a Hugging Face repository; None is the default.

    A bundled name wins over a folder of that name, which is then written ./NAME.
    """
    if name is None:
        name = bundled.DEFAULT_MODEL
    if isinstance(name, str) and name in bundled.MODELS:
        return _bundled(name)
    path = Path(name).expanduser()
    if not path.exists():
        path = _download(os.fspath(name))
    folder = (path if path.is_dir() else path.parent).absolute()
    require(
        path.is_dir() or path.suffix in (".pth", ".pt", ".safetensors"), f"{path} is not a model"
    )
    config = _json(folder / CONFIG)
    try:
        if config.get("format") == FORMAT:
            require(
                config["version"] in range(1, TRAINED_VERSION + 1),
                f"{folder / CONFIG} has format version {config['version']}; it needs a newer "
                "entropy-window",
            )
            copy_of = None
            if config["version"] == COPY_VERSION:
                copy_of = config["original"], config["hash"]
            about = folder, config["model"], (folder / WEIGHTS,), config.get("first_byte_id", 0)
            found = Checkpoint(
                *about, version=config["version"], copy_of=copy_of, codebook=config.get("codebook")
            )
        elif config.get("model_type") in ("blt", "blt_patcher"):
            found = _transformers_blt(folder, config)
        elif isinstance(config.get("args"), dict):  # as facebook/blt-entropy is published
            found = Checkpoint(folder, _blt_settings(config["args"]), (folder / WEIGHTS,), 4)
        else:
            found = _lingua(path, folder, config)
        if not found.is_hashed:
            for key in ("n_heads", "max_seqlen"):
                is_there = isinstance(found.config.get(key), int)
                require(is_there, f"the config in {folder} lacks {key}")
    except (KeyError, TypeError, AttributeError) as problem:
        raise CompressorError(f"the config in {folder} is incomplete: {problem}") from None
    require(found.weights and all(map(Path.is_file, found.weights)), f"{folder} has no weights")
    return found


@cache
def _bundled(name: str) -> Checkpoint:
    return locate(bundled.MODELS[name])


def bundled_name(fingerprint: str | None) -> str | None:
    """The name of the bundled model with this fingerprint, if there is one."""
    return next(
        (name for name in bundled.MODELS if _bundled(name).fingerprint == fingerprint), None
    )


def _transformers_blt(folder: Path, config: JsonObject) -> Checkpoint:
    whole = config["model_type"] == "blt"
    section = config["patcher_config"] if whole else config
    rope = section.get("rope_parameters") or section.get("rope_scaling") or {}
    require(rope.get("rope_type", "default") == "default", f"{folder}: scaled RoPE is unsupported")
    settings = {ours: section[theirs] for theirs, ours in _TRANSFORMERS_NAMES.items()}
    settings["rope_theta"] = rope.get("rope_theta") or section.get("rope_theta", 10_000.0)
    settings["sliding_window"] = section.get("sliding_window", BLT_WINDOW)
    prefix = "patcher." if whole else ""
    files = {WEIGHTS}
    if index := _json(folder / f"{WEIGHTS}.index.json"):
        files = {file for key, file in index["weight_map"].items() if prefix in key}
    return Checkpoint(folder, settings, tuple(folder / file for file in sorted(files)), 4, prefix)


def _lingua(path: Path, folder: Path, config: JsonObject) -> Checkpoint:
    """Lingua, its proxy-compression fork, and BLT's own layout, which derives from it."""
    if (folder / "entropy_model" / "params.json").is_file():  # a whole BLT checkpoint
        path = folder = folder / "entropy_model"
    params = _json(folder / "params.json") or _json(folder / "consolidated" / "params.json")
    if not params and "model_type" in config:
        raise CompressorError(
            f"{folder} holds a {config['model_type']} model, which is not a byte-level model that "
            "entropy-window can load (its own, Lingua's or BLT's entropy model)"
        )
    require(
        params, f"{folder} is not a model: it has no {CONFIG} or params.json that describes one"
    )
    blt = bool(params.get("entropy_model"))
    settings = _blt_settings(params["entropy_model"]) if blt else dict(params["model"])
    singles = (path, folder / "consolidated.pth", folder / "consolidated" / "consolidated.pth")
    weights = tuple(file for file in singles if file.is_file())[:1]
    if not weights and (folder / ".metadata").is_file():
        weights = (folder / ".metadata", *sorted(folder.glob("*.distcp")))
    return Checkpoint(folder, settings, weights, 4 if blt else 0)


def _blt_settings(section: JsonObject) -> JsonObject:
    return {**section, "sliding_window": section.get("sliding_window") or BLT_WINDOW}


def _json(path: Path) -> JsonObject:
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as problem:
        raise CompressorError(f"{path} is not valid JSON: {problem}") from None
    require(isinstance(value, dict), f"{path} must hold a JSON object")
    return dict(value)


def _download(name: str) -> Path:
    missing = f"the model {name} does not exist"
    require(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not Path(name).parent.exists(), missing)
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        try:
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
        except Exception as problem:
            reason = first_line(problem)
            raise CompressorError(f"{missing} here, nor on Hugging Face: {reason}") from None

    # Configs first, so that a wrong or very large repository costs no weights we do not need.
    folder = fetch("*config.json", "*params.json", "*.index.json", PRIOR)
    config = _json(folder / CONFIG)
    if config.get("format") == FORMAT:
        return fetch("*.safetensors")
    if isinstance(config.get("args"), dict):
        return fetch(WEIGHTS)
    if config.get("model_type") in ("blt", "blt_patcher"):
        return fetch(*(path.name for path in _transformers_blt(folder, config).weights))
    if (folder / "entropy_model").is_dir():
        return fetch("entropy_model/*")
    if any(folder.glob("**/params.json")):
        return fetch("*consolidated.pth", ".metadata", "*.distcp")
    return folder
