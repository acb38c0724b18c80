"""lm-eval for a model that was trained on our ids. It takes lm-eval's own arguments:

python -m compressor.integrations.lm_eval --model_args pretrained=FOLDER --tasks TASKS

lm-eval takes a choice's ids to be those that it adds to the question's. A window may span both, so
here a question's choices are scored from the last id on which they and the question agree.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from lm_eval.__main__ import HarnessCLI, setup_logging
from lm_eval.api.instance import Instance
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from compressor import ids as special
from compressor.errors import CompressorError, require
from compressor.integrations.transformers import EntropyWindowTokenizer
from compressor.kernels.arrays import Array
from compressor.storage import JsonObject
from compressor.text import as_array
from compressor.tokenizing import healing

# The question and choice, the ids that are given, and the ids that are scored.
_Scored = tuple[tuple[str, str] | None, list[int], list[int]]
NAME = "entropy-window"
_CHAT_MARK = "\ufdd0"  # opens a rendered chat; Unicode keeps it out of text


@register_model(NAME)
class EntropyWindowLM(HFLM):  # type: ignore[misc]
    """With `raw`, a model that was trained on the mix is given bytes."""

    tokenizer: PreTrainedTokenizerBase

    def __init__(
        self, pretrained: str | PreTrainedModel, raw: bool = False, **options: object
    ) -> None:
        name = options.get("tokenizer") or pretrained
        if isinstance(name, str):
            where: JsonObject = {
                key: options[key] for key in ("revision", "subfolder") if key in options
            }
            found = get_tokenizer_config(name, **where).get("tokenizer_class")
            if found == EntropyWindowTokenizer.__name__:  # this runs no code from the folder
                if raw:
                    where["raw"] = True
                options["tokenizer"] = EntropyWindowTokenizer.from_pretrained(
                    name, add_eos_token=False, **where
                )
        super().__init__(pretrained, **options)
        self._opening = self.tokenizer.encode("")
        is_raw = self._opening[-1:] == [special.RAW_OPEN]
        require(self._opening[:1] == [special.BOS], "each text needs bos; leave out add_bos_token")
        require(is_raw or not raw, "for bytes with this recipe, first use `convert --raw`")
        # A portable recipe's windows end where prompts do, and a byte needs no healing.
        core = getattr(self.tokenizer, "core", None)
        self._healing = core if core and core.codec.listed and not is_raw else None
        self._prompts: list[healing.HealedPrompt] = []

    @property
    def prefix_token_id(self) -> int:
        return special.BOS

    def apply_chat_template(self, *chat: object, **options: object) -> str:
        return _CHAT_MARK + super().apply_chat_template(*chat, **options)

    def tok_encode(self, string: str, **_: object) -> list[int]:
        """For bits per byte, where lm-eval itself puts bos first."""
        return self._ids_of(string)[1:] if string else []

    def _ids_of(self, text: str) -> list[int]:
        """Only a rendered chat may spell special tokens, and it opens as its template says."""
        is_chat = text.startswith(_CHAT_MARK)
        options = {"add_special_tokens": False, "split_special_tokens": not is_chat}
        ids: list[int] = self.tokenizer.encode(text.removeprefix(_CHAT_MARK), **options)
        return ids if is_chat else self._opening + ids

    def loglikelihood(
        self, requests: Sequence[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        pairs = [request.args for request in requests]
        wholes = [self._ids_of(question + choice) for question, choice in pairs]
        compared = defaultdict(list)
        for (question, _), whole in zip(pairs, wholes, strict=True):
            compared[question].append(whole[:-1])  # each choice keeps an id to score
        shared = {
            question: _shared_length(self._ids_of(question), *found)
            for question, found in compared.items()
        }
        divided = [
            (pair, whole[: shared[pair[0]]], whole[shared[pair[0]] :])
            for pair, whole in zip(pairs, wholes, strict=True)
        ]
        require(
            all(len(scored) <= self.max_length for _, _, scored in divided),
            f"a choice and its question differ in more than the model's {self.max_length} ids",
        )
        return self._loglikelihood_tokens(divided, disable_tqdm=disable_tqdm)

    def _loglikelihood_tokens(
        self, requests: Sequence[_Scored], **options: object
    ) -> list[tuple[float, bool]]:
        """lm-eval gives a text one id, and ours may open with two. The second is not scored."""
        opened, rest = [], self._opening[1:]
        for texts, given, scored in requests:
            if given == [special.BOS] and scored[: len(rest)] == rest:
                opened.append((texts, self._opening, scored[len(rest) :]))
            else:
                opened.append((texts, given, scored))
        return super()._loglikelihood_tokens(opened, **options)

    def tok_batch_encode(
        self, strings: Sequence[str], left_truncate_len: int | None = None, **_: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows = [self._ids_of(string) for string in strings]
        if core := self._healing:
            self._prompts = [healing.heal(np.array(row), core.splitter, core.codec) for row in rows]
            rows = [prompt.ids.tolist() for prompt in self._prompts]
        rows = [row[-(left_truncate_len or len(row)) :] for row in rows]
        batch = self.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    def _model_generate(
        self, context: torch.Tensor, max_length: int, stop: list[str], **options: object
    ) -> torch.Tensor:
        options.setdefault("eos_token_id", [special.EOS, special.TURN_END])
        if not (core := self._healing):
            return super()._model_generate(context, max_length, stop, **options)
        start, stops = context.shape[1], [text.encode() for text in stop if text]

        def new_text(row: int, ids: torch.Tensor) -> bytes:
            written = core.decode_utf8(ids[start:].cpu().numpy(), True, "strict")
            return written[len(self._prompts[row].tail) :]

        def allowed(row: int, ids: torch.Tensor) -> Array:
            """lm-eval's own stopping would also look into the prompt's rewritten end."""
            text, prompt = new_text(row, ids), self._prompts[row]
            if any(ending in text for ending in stops):
                return np.array([special.EOS])
            return prompt.allowed([*prompt.ids, *ids[start:].tolist()])

        options["prefix_allowed_tokens_fn"] = allowed
        found = super()._model_generate(context, max_length, [], **options)
        texts = (as_array(new_text(row, ids)).astype(np.int64) for row, ids in enumerate(found))
        spelled = [torch.from_numpy(special.FIRST_SYMBOL + text) for text in texts]
        return torch.cat((context.cpu(), torch.nn.utils.rnn.pad_sequence(spelled, True)), 1)


def _shared_length(*rows: list[int]) -> int:
    columns = list(zip(*rows, strict=False))
    return next((i for i, column in enumerate(columns) if len(set(column)) > 1), len(columns))


def main() -> None:
    setup_logging()
    program = HarnessCLI()
    arguments = program.parse_args()
    try:
        chosen = getattr(arguments, "model", None)
        require(chosen in (None, "hf", NAME), f"this runs --model hf, and not {chosen}")
        arguments.model = NAME
        program.execute(arguments)
    except CompressorError as problem:
        raise SystemExit(f"Error: {problem}") from None


if __name__ == "__main__":
    main()
