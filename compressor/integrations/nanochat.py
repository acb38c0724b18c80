"""What karpathy/nanochat unpickles in place of a tiktoken encoding. Pickles name this class."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compressor.ids import BOS
from compressor.tokenizing.tokenizer import Tokenizer

if TYPE_CHECKING:
    import torch

BOS_NAME = "<|bos|>"
CHAT_TOKENS = tuple(
    f"<|{role}_{edge}|>"
    for role in ("user", "assistant", "python", "output")
    for edge in ("start", "end")
)
_WORD = re.compile(rb"[\w\x80-\xff]")


class Encoding:
    """It holds the files of a saved tokenizer, so its pickle can move to any machine."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._files, self._folder = files, tempfile.TemporaryDirectory()
        for name, content in files.items():
            (path := Path(self._folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        self.tokenizer = Tokenizer.load(self._folder.name)
        self._bytes, self.n_vocab = self.tokenizer.token_bytes(), self.tokenizer.vocab_size
        self._special = {BOS_NAME: BOS} | self.tokenizer.special_tokens
        self.special_tokens_set = {BOS_NAME, *CHAT_TOKENS}

    def encode_ordinary(self, text: str) -> list[int]:
        return self.encode_ordinary_batch([text], num_threads=1)[0]

    def encode_ordinary_batch(self, texts: Sequence[str], num_threads: int = 8) -> list[list[int]]:
        rows = self.tokenizer.encode_batch(texts, add_special_tokens=False, num_threads=num_threads)
        return [row.tolist() for row in rows]

    def encode_single_token(self, name: str) -> int:
        return self._special[name]

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self.decode_single_token_bytes, ids)).decode(errors="replace")

    def decode_single_token_bytes(self, number: int) -> bytes:
        name = BOS_NAME if number == BOS else self.tokenizer.tokens[number]
        return self._bytes[number] or name.encode()

    def completes(
        self,
        model: Callable[["torch.Tensor"], "torch.Tensor"],
        prompt: str,
        whole: str,
        device: "torch.device",
    ) -> bool:
        """Whether the model's likeliest ids take `prompt` to `whole`, for nanochat's CORE scorer.

        One id may span the prompt's end, so the prompt is healed. One may also run past the
        answer's end, which counts if it does not lengthen the answer's last word or sign.
        """
        import torch

        healed = self.tokenizer.encode_prompt(prompt, heal=True)
        opening = len(self.tokenizer.encode_prompt(""))
        ids, written = healed.ids.tolist(), b""
        wanted = healed.tail + whole.removeprefix(prompt).encode()
        while len(written) < len(wanted) and wanted.startswith(written):
            logits = model(torch.tensor([[BOS, *ids[opening:]]], device=device))[0, -1]
            allowed = healed.allowed(np.array(ids))
            ids.append(int(allowed[int(logits[torch.from_numpy(allowed)].argmax())]))
            written += self.decode_single_token_bytes(ids[-1])
        after = written[len(wanted) :][:1]
        ends_a_word = _WORD.match(wanted[-1:]) and not _WORD.match(after)
        return written.startswith(wanted) and bool(not after.strip() or ends_a_word)

    def __reduce__(self) -> tuple[object, ...]:
        return Encoding, (self._files,)
