"""Ids as the unique strings that other libraries call tokens."""

import codecs
from collections.abc import Sequence

BYTES = [bytes([byte]) for byte in range(256)]
# All that is done before merging: numbers are set apart, in groups of three digits from the right.
NUMBER_PATTERNS = (r"\p{N}+", r"(?<![0-9])[0-9]{1,2}(?=(?:[0-9]{3})*(?![0-9]))", r"[0-9]{3}")
# The same ids, in time that is quadratic in a run of digits. These are llama.cpp's "superbpe".
FORMAT_3_PATTERNS = (r"\p{N}+", r"(?=([0-9]{3})+(?![0-9]))")
# llama.cpp takes a token with one of these spellings for a control, whatever its file says.
LLAMA_CPP_CONTROLS = frozenset(
    """</s> <EOT> _<EOT> [EOT] [EOS] <PRE> <SUF> <MID> <PAD> [PAD] <REPO> <reponame> <turn|>
    <end_of_turn> <end_of_utterance> <fim-prefix> <fim-suffix> <fim-middle> <fim-pad> <fim-repo>
    <fim_prefix> <fim_suffix> <fim_middle> <fim_pad> <|fim_pad|> <|fim_repo|> <|repo_name|>
    <|code_prefix|> <|code_suffix|> <|code_middle|> <|prefix|> <|suffix|> <|middle|> <|end|>
    <|endoftext|> <|end_of_text|> <|eot_id|> <|eom_id|> <|return|> <|call|> <|calls|> <|flush|>
    <|channel|> <|message|> <|start|> <|constrain|> <|tool_response>""".split()  # noqa: SIM905
)
TWIN = "\u2400"  # opens a token whose plain spelling another id has
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
# GPT-2's letter for each byte, which `tokenizers` calls byte level.
_HIDDEN = {b: 256 + i for i, b in enumerate(b for b in range(256) if b not in _VISIBLE)}
_LETTERS = "".join(chr(_HIDDEN.get(byte, byte)) for byte in range(256))


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", _LETTERS)[0]


def tokens(strings: Sequence[bytes], symbols: int, special_names: Sequence[str]) -> list[str]:
    """Each id's token. Of a raw byte and a code for the same byte, the code has the plain one.
    Symbols past the `strings` get names by their numbers."""
    spelled = list(map(spell, strings))
    spelled += [f"<code_{code}>" for code in range(len(strings) - 256, symbols - 256)]
    taken = set(special_names)
    for symbol in reversed(range(len(spelled))):
        while spelled[symbol] in taken:
            spelled[symbol] = TWIN + spelled[symbol]
        taken.add(spelled[symbol])
    return [*special_names, *spelled]
