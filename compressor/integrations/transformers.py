"""The class that `AutoTokenizer` loads from a folder of `Tokenizer.save`."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from jinja2 import TemplateError
from transformers import AddedToken, PreTrainedTokenizer

from compressor import ids as special
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.recipes import recipe_folder
from compressor.settings import Options
from compressor.tokenizing import templates, tokenizer_folder
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.tokenizer import Tokenizer

# Stands inside a message's text where that spells a special token. No valid text has it.
_GUARD = "\udfff\ud800"
# The loaded value of `split_special_tokens`, as against True given to one call. See `tokenize`.
_UNLESS_MARKED_UP = "unless marked up"
# Options of loading, of a call and of an added token, which the base class or its callers know.
_REFUSED = (
    "add_prefix_space",
    "do_lower_case",
    "special_tokens_pattern",
    "is_split_into_words",
    "return_offsets_mapping",
    "return_assistant_tokens_mask",
    "return_overflowing_tokens",
    "lstrip",
    "rstrip",
    "single_word",
)


def _refuse(options: Options) -> None:
    for name in _REFUSED:
        require(
            not options.get(name),
            f"this recipe's tokenizer has no {name}; that of general-v2 is a standard one",
        )


def _refuse_plain_lm_eval() -> None:
    frame = inspect.currentframe() if "lm_eval.api.model" in sys.modules else None
    while frame is not None:
        require(
            (frame.f_globals.get("__name__"), frame.f_code.co_name)
            != ("lm_eval.api.model", "_encode_pair"),
            "plain lm_eval leaves a word unscored where one id spans a question and its answer; "
            "run python -m compressor.integrations.lm_eval, with the same arguments",
        )
        frame = frame.f_back


class EntropyWindowTokenizer(PreTrainedTokenizer):  # type: ignore[misc]
    """Text gets bos and the id that opens it. `add_eos_token` also closes it, as a whole sample.

    With `raw`, its symbols are its bytes. `core` is the `Tokenizer` inside.
    """

    split_special_tokens: bool | str
    vocab_files_names: ClassVar = {
        "recipe_file": recipe_folder.FILE_NAME,
        "codebook_file": codebooks.FILE_NAME,
    }

    def __init__(
        self,
        recipe_file: str | None = None,
        codebook_file: str | None = None,
        raw: bool = False,
        add_eos_token: bool | None = None,
        add_bos_token: bool | None = None,
        ends: Sequence[bool] = (True, False),
        **options: Any,
    ) -> None:
        if recipe_file is None or codebook_file is None:
            missing = " and ".join(self.vocab_files_names.values())
            raise CompressorError(f"{options.get('name_or_path')} must hold {missing}")
        _refuse(options)
        folder = Path(recipe_file).absolute().parent
        recipe = recipe_folder.read(folder, str(folder))
        self.core = Tokenizer(recipe, None, Codec.of(recipe, {"device": "cpu"}))
        require(
            self.core.codec.usage.needs_our_class,
            "a portable recipe loads with AutoTokenizer alone",
        )
        self.add_bos_token = ends[0] if add_bos_token is None else add_bos_token
        self.add_eos_token = ends[1] if add_eos_token is None else add_eos_token
        self.raw = raw
        self._opener = special.RAW_OPEN if raw else special.COMPRESSED_OPEN
        # Chat templates of format version 2 name it.
        roles = options.setdefault("model_specific_special_tokens", {})
        roles["opening_token"] = list(self.core.special_tokens)[self._opener]
        super().__init__(raw=raw, ends=self.ends, **options)
        self._check_added(self._added_tokens_decoder.values())
        if self.split_special_tokens:
            self.split_special_tokens = _UNLESS_MARKED_UP

    @property
    def ends(self) -> list[bool]:
        """The two options under a name that `save_pretrained` keeps."""
        return [self.add_bos_token, self.add_eos_token]

    @property
    def all_special_tokens(self) -> list[str]:
        """The base class forgets the earlier ones when more are added."""
        marked = (token.content for token in self._added_tokens_decoder.values() if token.special)
        return list(dict.fromkeys([*super().all_special_tokens, *marked]))

    def _add_tokens(
        self, new_tokens: Sequence[str | AddedToken], special_tokens: bool = False
    ) -> int:
        self._check_added(new_tokens or ())
        return super()._add_tokens(new_tokens, special_tokens)

    def _check_added(self, tokens: Iterable[str | AddedToken]) -> None:
        for token in tokens:
            _refuse({name: getattr(token, name, None) is True for name in _REFUSED})
            number = self._numbers.get(str(token))
            require(
                number is None
                or self.core.decode([number], skip_special_tokens=False) == str(token),
                f"{str(token)!r} cannot be added: that is the name of id {number}, of other bytes",
            )

    def __call__(self, *texts: object, **options: Any) -> object:
        """As in a stock tokenizer, `length` is a list, and counts the padding."""
        found = super().__call__(*texts, **options)
        if "length" in found:
            rows = found["input_ids"]
            is_batch = len(rows) and not isinstance(rows[0], int)
            found["length"] = list(map(len, rows)) if is_batch else [len(rows)]
            found.convert_to_tensors(options.get("return_tensors"))
        return found

    def _encode_plus(self, *texts: object, **options: Any) -> object:
        _refuse(options)
        _refuse_plain_lm_eval()
        return super()._encode_plus(*texts, **options)

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [0] * len(self.build_inputs_with_special_tokens(token_ids_0, token_ids_1))

    def truncate_sequences(
        self,
        ids: list[int],
        pair_ids: list[int] | None = None,
        num_tokens_to_remove: int = 0,
        truncation_strategy: str = "longest_first",
        stride: int = 0,
    ) -> tuple[list[int], list[int] | None, list[int]]:
        """As `tokenizers` does: the longer text keeps an odd id, and none is cut to nothing."""
        first, second = len(ids), len(pair_ids or ())
        room = max(0, first + second - num_tokens_to_remove)
        if truncation_strategy == "longest_first":
            shorter = min(first, second, room // 2)
            first, second = (
                (room - shorter, shorter) if first > second else (shorter, room - shorter)
            )
        else:
            is_first = truncation_strategy == "only_first"
            left = (first if is_first else second) - num_tokens_to_remove
            require(left > 0, "the text that may be truncated is too short to reach max_length")
            first, second = (left, second) if is_first else (first, left)

        def cut(row: list[int], size: int) -> list[int]:
            return row[:size] if self.truncation_side == "right" else row[len(row) - size :]

        return cut(ids, first), pair_ids and cut(pair_ids, second), []

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.core.tokens)}

    @property
    def vocab_size(self) -> int:
        return self.core.vocab_size

    def get_vocab(self) -> dict[str, int]:
        return self._numbers | self._added_tokens_encoder

    def tokenize(self, text: str, **options: Any) -> list[str]:
        """Special tokens in a text stay text, unless a program has marked it up: servers encode a
        rendered chat, and TRL appends eos. Other added tokens are always found."""
        as_text = options.get("split_special_tokens", self.split_special_tokens)
        if as_text == _UNLESS_MARKED_UP:
            as_text = not self._is_rendered_chat(text)
            if as_text and text.endswith(self.eos_token):
                rest = text.removesuffix(self.eos_token)
                return [*self.tokenize(rest, split_special_tokens=True), self.eos_token]
        added = self._added_tokens_decoder.values()
        sought = [token.content for token in added if not (as_text and token.special)]
        stretches = enumerate(special.split_at(text, sought))
        return [
            t for i, stretch in stretches for t in ([stretch] if i % 2 else self._tokenize(stretch))
        ]

    def _is_rendered_chat(self, text: str) -> bool:
        """Whether it opens as the chat template does: with all that comes before a first message,
        up to the end of the first line."""
        if self.chat_template and text.startswith(tuple(self.all_special_tokens)):
            for role in ("user", "system", "assistant"):
                with suppress(TemplateError):  # a template may not allow that role first
                    chat = [{"role": role, "content": _GUARD}]
                    opening = str(self.apply_chat_template(chat, tokenize=False)).split(_GUARD)[0]
                    if opening and text.startswith(opening.splitlines(keepends=True)[0]):
                        return True
        return False

    def _tokenize(self, text: str, **options: Any) -> list[str]:
        text = text.replace(_GUARD, "")
        if self.add_eos_token:
            ids = self.core.encode(text, add_special_tokens=False, raw=self.raw)
        else:
            ids = self.core.encode_prompt(text, self.raw)[2:]
        return [self.core.tokens[number] for number in ids.tolist()]

    def _convert_token_to_id(self, token: str) -> int | None:
        return self._numbers.get(token)

    def _convert_id_to_token(self, index: int) -> str:
        """A model's vocabulary is often padded, so it may write an id past ours."""
        require(index >= 0, f"id {index} is below 0; take out the labels that are ignored")
        return self.core.tokens[index] if index < len(self.core.tokens) else "\ufffd"

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return "".join(
            self.core.decode([self._numbers[t] for t in run], skip_special_tokens=False)
            if is_ours
            else "".join(run)
            for is_ours, run in groupby(tokens, self._numbers.__contains__)
        )

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        opening, closing = self._frame()
        return [*opening, *token_ids_0, *(token_ids_1 or []), *closing]

    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids before a text, and those after it."""
        opening = [self.bos_token_id, self._opener] if self.add_bos_token else [self._opener]
        closing = [self._opener + 1, self.eos_token_id] if self.add_eos_token else []
        return opening, closing

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        plain = len(token_ids_0) + len(token_ids_1 or [])
        opening, closing = self._frame()
        return [1] * len(opening) + [0] * plain + [1] * len(closing)

    def get_chat_template(self, *choice: object, **options: Any) -> str:
        """Our template spells its opening out, for the form that the folder was saved in."""
        template = super().get_chat_template(*choice, **options)
        if templates.is_standard(template):
            return templates.standard((special.BOS, self._opener), list(self.core.special_tokens))
        return template

    def apply_chat_template(
        self, conversation: object, tools: object = None, documents: object = None, **options: Any
    ) -> object:
        """The template's special tokens become ids, and those that a message spells stay text."""
        _refuse(options)
        if options.get("tokenize", True):
            conversation, tools, documents = map(self._guarded, (conversation, tools, documents))
            encoding = {**(options.get("tokenizer_kwargs") or {}), "split_special_tokens": False}
            options["tokenizer_kwargs"] = encoding
            options["sanitize_control_tokens"] = False  # the guard does the same
        return super().apply_chat_template(conversation, tools, documents, **options)

    def _guarded(self, value: object) -> object:
        if isinstance(value, str):
            names = [t.content for t in self._added_tokens_decoder.values() if t.special]
            stretches = enumerate(special.split_at(value, names))
            return "".join(_GUARD.join(part) if i % 2 else part for i, part in stretches)
        if isinstance(value, Mapping):
            return {self._guarded(key): self._guarded(part) for key, part in value.items()}
        return list(map(self._guarded, value)) if isinstance(value, list | tuple) else value

    def save_vocabulary(
        self, save_directory: str, filename_prefix: str | None = None
    ) -> tuple[str, ...]:
        require(not filename_prefix, "a recipe's files have fixed names; leave out filename_prefix")
        tokenizer_folder.save_vocabulary(self.core, Path(save_directory))
        return tuple(str(Path(save_directory) / name) for name in self.vocab_files_names.values())
