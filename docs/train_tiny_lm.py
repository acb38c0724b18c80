"""Train a tiny language model on compressed text for a few steps, and decode what it saw and says.

python docs/train_tiny_lm.py OUTPUT_DIR
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

from compressor.data import CompressedDataset


class TinyLM(nn.Module):
    def __init__(self, vocab_size: int, dim: int = 32) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, dim)
        self.recur = nn.GRU(dim, dim, batch_first=True)
        self.head = nn.Linear(dim, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.recur(self.embed(ids))[0])


torch.manual_seed(0)
dataset = CompressedDataset(sys.argv[1], seq_len=64, compression_rate=0.9, equal_length=120)
model = TinyLM(dataset.vocab_size)
optimiser = torch.optim.AdamW(model.parameters(), lr=0.02)

for step, batch in enumerate(DataLoader(dataset, batch_size=4)):
    logits = model(batch["input_ids"])[:, :-1]  # the labels are unshifted, so shift here
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 5 == 4:
        print(f"step {step + 1}, loss {loss.item():.2f}")

print("A training sample:", dataset.decode(batch["input_ids"][0]))
ids = torch.tensor([[1, 14]])  # bos, and the id that opens compressed text
for _ in range(20):
    ids = torch.cat([ids, model(ids)[:, -1].softmax(-1).multinomial(1)], 1)
print("The model's own:", dataset.decode(ids[0]))
