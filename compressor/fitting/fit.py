"""`entropy-window fit`: a corpus in, a recipe folder out."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from compressor import permissions, storage
from compressor.coding import portable
from compressor.corpus import inputs
from compressor.errors import CompressorError, require
from compressor.fitting import join_rule, sample
from compressor.fitting.merges import choose_merges
from compressor.fitting.settings import DEFAULT_MAX_SURPRISAL, FitSettings
from compressor.fitting.within_cuts import choose_strings
from compressor.models.checkpoint import locate
from compressor.outputs import kinds
from compressor.outputs.sources import manifests_of, recipe_of
from compressor.recipes import recipe_folder
from compressor.recipes.recipe import Recipe, coding_of, cuts_by_codebook
from compressor.records import holdout
from compressor.records.source import ReadSettings, Source
from compressor.settings import BY_CODEBOOK, CodeSettings, SplitSettings
from compressor.tokenizing import tokenizer_folder
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter
from compressor.tokenizing.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    recipe: Recipe
    codes: int
    bytes_per_symbol: float  # of the text that it was fitted on


def fit(settings: FitSettings, reading: ReadSettings) -> Fitted:
    target = storage.path_of(settings.output_dir)
    kinds.require_room(target, kinds.FolderKind.RECIPE)
    if not settings.overwrite:
        recipe_folder.refuse_another(target)
    sources = [inputs.find(name, reading) for name in settings.input_file]
    require(
        all(
            Path(source.label).parent.resolve() != target.resolve()
            for group in sources
            for source in group
        ),
        f"{target} holds the input; give the recipe a folder of its own",
    )
    earlier = _earlier_cuts([source for group in sources for source in group])
    rule = None
    if earlier is None:
        split, rule = SplitSettings(), _join_rule(settings)
    else:
        require(
            not settings.portable,
            "a portable recipe cannot keep the cuts of entropy-split; fit it on the plain text",
        )
        require(
            settings.max_surprisal is None,
            "--max_surprisal has no effect on the output of entropy-split, whose cuts are kept",
        )
        log.info("The input is split, so its cuts are kept and only the codebook is fitted")
        paths = {
            flag: vars(settings)[flag] for flag in ("entropy_model_path", "firstbyte_prob_path")
        }
        earlier = resolve(paths, stored=earlier, codes=False)
        split = earlier.split_settings({"device": settings.device})
    target.mkdir(parents=True, exist_ok=True)

    weighted = list(zip(settings.input_file, sources, settings.shares, strict=True))
    rng, is_split = np.random.default_rng(0), earlier is not None
    text = sample.gather(weighted, settings.sample_bytes, rng, settings.project_key, is_split)
    hashes = np.unique(holdout.hashes(text.texts))
    about = settings.bits, {"text": storage.digest(hashes.tolist())}, holdout.listed(hashes)
    if rule is not None:
        merges, first_join = choose_merges(text, rule, settings.codes)
        codebook = portable.build(merges, first_join, *about)
        coder = portable.PortableCoder(codebook, CodeSettings())
        codes, symbols = coder.code_count, sum(len(coder.uncut.encode(t)) for t in text.texts)
    else:
        chosen = choose_strings(text, split, settings.codes)
        codebook, codes = chosen.codebook(*about), len(chosen.strings)
        symbols = len(chosen.symbols.values)
    sample.warn_if_unfilled(codes, settings.codes)
    cut = earlier or Recipe("", cuts_by_codebook(codebook), {})
    recipe = replace(cut, name=settings.output_dir, coding=coding_of(codebook), codebook=codebook)
    kinds.require_room(target, kinds.FolderKind.RECIPE)  # again, since fitting takes a while
    if not settings.overwrite:
        recipe_folder.refuse_another(target, recipe)
    saved = recipe_folder.saved_options(target)
    readers = permissions.common(source.readers() for group in sources for source in group)
    if earlier is None or saved is not None:  # a tokenizer that was saved there is renewed
        with tempfile.TemporaryDirectory() as name:
            recipe_folder.write(Path(name), recipe)
            special_tokens = tuple(saved.special_tokens) if saved else ()
            stored = replace(
                recipe_folder.read(Path(name), recipe.name), special_tokens=special_tokens
            )
            tokenizer_folder.save(
                Tokenizer(stored, None, Codec.of(stored, {})), target, True, readers
            )
    else:
        with recipe_folder.replacing(target, readers=readers) as staged:
            recipe_folder.write(staged, recipe)
    return Fitted(recipe, codes, sum(map(len, text.texts)) / symbols)


def _earlier_cuts(sources: Sequence[Source]) -> Recipe | None:
    """The recipe of the cuts, if the inputs are the output of entropy-split."""
    found: dict[str | None, tuple[str, Recipe | None]] = {}
    for source in sources:
        is_split = any(manifest.job.stage == "split" for manifest in manifests_of(source))
        recipe = recipe_of(source) if is_split else None
        found.setdefault(recipe.fingerprint if recipe else None, (source.label, recipe))
    (label, recipe), *others = found.values()
    if others:
        raise CompressorError(
            f"{label} and {others[0][0]} are not cut alike, so they cannot share a recipe"
        )
    require(
        recipe is None or recipe.cuts["segmentation"] != BY_CODEBOOK,
        f"{label} was split by a fitted recipe; fit on the plain text instead",
    )
    return recipe


def _join_rule(settings: FitSettings) -> join_rule.Rule:
    most = DEFAULT_MAX_SURPRISAL if settings.max_surprisal is None else settings.max_surprisal
    if settings.entropy_model_path is None:
        require(
            settings.firstbyte_prob_path is None, "--firstbyte_prob_path needs --entropy_model_path"
        )
        return join_rule.Rule(most)
    model = settings.entropy_model_path
    context = locate(model).config.get("max_seqlen", 128)
    splitter = Splitter.load(
        entropy_model_path=model,
        firstbyte_prob_path=settings.firstbyte_prob_path,
        chunk_size=min(128, context),
        apply_line_split=False,
        precision="exact",
        score="surprisal",
        device=settings.device,
    )
    return join_rule.Rule(most, splitter)
