"""What decides the cuts, as manifests and recipes record it. Loads neither torch nor Numba."""

from compressor import storage
from compressor.coding import codebooks
from compressor.models.checkpoint import locate
from compressor.settings import (
    BY_CODEBOOK,
    CHUNK_SETTINGS,
    CUT_SETTINGS,
    TRANSFORMER_SETTINGS,
    Flags,
    Options,
    SplitSettings,
)

# The settings among a description's keys; the others are fingerprints.
FLAGS = ("segmentation", "segment_size", *CUT_SETTINGS)
_KEYS = (*FLAGS, "entropy_model", "entropy_prior", "cut_codebook")


def describe(split: SplitSettings) -> Flags:
    described: Flags = {"segmentation": split.segmentation}
    if split.segmentation == "fixed":
        described["segment_size"] = split.segment_size
    if split.segmentation == BY_CODEBOOK:
        described["cut_codebook"] = codebooks.named(split.codebook or "", None).fingerprint
    if split.segmentation == "entropy":
        checkpoint = locate(split.entropy_model_path)
        split = checkpoint.completed(split)
        unused: tuple[str, ...] = TRANSFORMER_SETTINGS if checkpoint.is_hashed else ()
        if split.scorer == "blt":
            unused = CHUNK_SETTINGS
        else:
            checkpoint.check_chunk_size(split.chunk_size)
        described["entropy_model"] = checkpoint.fingerprint
        prior = codebooks.checked_prior(checkpoint, split.firstbyte_prob_path)
        described["entropy_prior"] = storage.digest(prior)
        described |= {name: getattr(split, name) for name in CUT_SETTINGS if name not in unused}
    return described


def cuts_in(job_settings: Options) -> Flags:
    """The description within a job's settings. It is empty if the cuts were not recorded. It keeps
    their order, so that a resumed job writes the same manifest."""
    return {key: value for key, value in job_settings.items() if key in _KEYS}
