"""A recipe as a tokenizer.json that gives the same ids with none of our code, where one can.

That needs a longest match in a listed codebook, and cuts that need no model. A fitted codebook has
no such form: `tokenizers` breaks ties between spellings the other way, and has no way to prefer a
whole piece or to spell a long one in stretches.
"""

from itertools import groupby
from typing import TYPE_CHECKING

from compressor import ids
from compressor.recipes.recipe import CODING_FLAGS
from compressor.tokenizing import vocabulary

if TYPE_CHECKING:
    from compressor.tokenizing.tokenizer import Tokenizer


def render(tokenizer: "Tokenizer") -> str | None:
    recipe, codec, names = tokenizer._recipe, tokenizer.codec, list(tokenizer.special_tokens)
    segment = {
        "none": None,
        "lines": "[^{0}]*{0}".format(vocabulary.spell(b"\n")),
        "fixed": f".{{1,{recipe.cuts.get('segment_size')}}}",
    }
    is_longest_match = not codec.is_fitted and all(recipe.coding[flag] for flag in CODING_FLAGS)
    if recipe.cuts["segmentation"] not in segment or not is_longest_match:
        return None
    if (strings := vocabulary.strings(codec)) is None:
        return None
    codes = list(map(vocabulary.spell, strings[256:]))
    if not set(map(vocabulary.spell, strings)).isdisjoint(names):
        return None  # one token would need two ids

    import tokenizers
    from tokenizers import decoders, normalizers, pre_tokenizers, processors

    numbers = {token: number for number, token in enumerate(vocabulary.tokens(codec, names))}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, names[ids.PAD]))
    patterns = filter(None, (segment[recipe.cuts["segmentation"]], f"{_trie(codes)}|."))
    plain.normalizer = normalizers.ByteLevel()  # 1.0 refuses it as a pre-tokenizer before a Split
    plain.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns]
    )
    plain.decoder = decoders.Sequence([decoders.Replace(vocabulary.TWIN, ""), decoders.ByteLevel()])
    plain.add_special_tokens(names)
    opening = [(names[number], number) for number in (ids.BOS, ids.COMPRESSED_OPEN)]
    single = [*(name for name, _ in opening), "$A"]
    plain.post_processor = processors.TemplateProcessing(single, [*single, "$B"], opening)
    return str(plain.to_str())


def _trie(strings: list[str]) -> str:
    """A regex for the longest of these sorted strings, among which are all their prefixes."""
    branches = []
    for letter, same in groupby(strings, lambda string: string[0]):
        longer = [string[1:] for string in same if string[1:]]
        branches.append(f"\\x{{{ord(letter):x}}}" + (f"(?:{_trie(longer)})?" if longer else ""))
    return "|".join(branches)
