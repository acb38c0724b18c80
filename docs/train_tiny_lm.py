"""Train a tiny language model on compressed text for a few steps, validate it, and let it write.

python docs/train_tiny_lm.py TRAINING_OUTPUT VALIDATION_TEXT
"""

import sys
from itertools import islice

import torch
from torch import nn
from torch.utils.data import DataLoader

from compressor import Tokenizer, bits_per_byte
from compressor.data import CompressedDataset


class TinyLM(nn.Module):
    def __init__(self, vocab_size: int, dim: int = 32) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, dim)
        self.recur = nn.GRU(dim, dim, batch_first=True)
        self.head = nn.Linear(dim, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.recur(self.embed(ids))[0])


def losses_and_targets(batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    logits = model(batch["input_ids"])[:, :-1].flatten(0, 1)
    targets = batch["labels"][:, 1:].flatten()  # the labels are unshifted, so shift here
    return nn.functional.cross_entropy(logits, targets, reduction="none"), targets


torch.manual_seed(0)
tokenizer = Tokenizer.load(sys.argv[1])
dataset = CompressedDataset(sys.argv[1], seq_len=64, compression_rate=0.9, equal_length=120)
model = TinyLM(tokenizer.vocab_size)
optimiser = torch.optim.AdamW(model.parameters(), lr=0.02)

for step, batch in enumerate(DataLoader(dataset, batch_size=4)):
    nats, targets = losses_and_targets(batch)
    loss = nats[targets != -100].mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 5 == 4:
        print(f"step {step + 1}, loss {loss.item():.2f}")
print("A training sample:", dataset.decode(batch["input_ids"][0]))

# Validate on one form. A rate of 1 gives only symbols, and 0 only raw bytes.
validation = CompressedDataset(sys.argv[2], seq_len=64, compression_rate=1, tokenizer=tokenizer)
scored = []
with torch.no_grad():
    for batch in islice(DataLoader(validation, batch_size=4), 10):
        batch["labels"][batch["is_repeat"]] = -100  # several ranks repeat a few samples
        scored.append(losses_and_targets(batch))
nats, targets = map(torch.cat, zip(*scored, strict=True))
print(f"Validation: {bits_per_byte(nats, targets, tokenizer):.2f} bits per byte")

ids = torch.tensor([tokenizer.encode_prompt("").tolist()])
for _ in range(20):
    ids = torch.cat([ids, model(ids)[:, -1].softmax(-1).multinomial(1)], 1)
print("The model's own:", repr(tokenizer.decode(ids[0])))
