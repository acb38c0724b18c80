"""`entropy-window train`: from text to a folder with a model, its prior and its codebook.

Work goes in rounds of --checkpoint_steps. A round draws a pool of text, finds where the current
model starts windows in it, and trains on crops of that pool. All it depends on is in the
checkpoint before it, so resuming is exact.
"""

import io
import logging
import math
from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compressor import storage, telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding.codebooks import Request
from compressor.errors import CompressorError, first_line, require
from compressor.fitting import sample
from compressor.models import checkpoint, weights
from compressor.models.devices import has_bf16, trainable_attention
from compressor.models.transformer import ByteModel
from compressor.outputs import kinds
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.recorder import TRAINING, Recorder
from compressor.progress import Progress
from compressor.records import holdout
from compressor.records.source import ReadSettings
from compressor.storage import JsonObject
from compressor.training import corpus, model_folder
from compressor.training.crops import IGNORED, Crops
from compressor.training.optimiser import Optimiser, rate_factor
from compressor.training.probe import Probe, byte_prior
from compressor.training.ranks import Ranks
from compressor.training.settings import PRESETS, TrainSettings

log = logging.getLogger(__name__)
STATE = checkpoint.TRAINING_STATE
TUNE_FROM = 0.2  # the share of steps before the model is good enough to place windows
MOST_POOL_BYTES = 32 << 20
READ_AHEAD = 16  # bytes read for each byte of a pool, which mixes documents
LEAST_READ, MOST_READ = 16 << 20, 256 << 20


class _Loss(nn.Module):
    """A whole batch in one call, as DistributedDataParallel needs. In bits per byte."""

    def __init__(self, model: ByteModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: list[Tensor]) -> Tensor:
        logits = torch.cat(
            [self.model(crops[:, :-1].clamp(min=0)).flatten(0, 1) for crops in batch]
        )
        targets = torch.cat([crops[:, 1:].flatten() for crops in batch])
        total = F.cross_entropy(logits.float(), targets, ignore_index=IGNORED, reduction="sum")
        return total / (targets != IGNORED).sum().clamp(min=1) / math.log(2)


class _Run:
    def __init__(self, settings: TrainSettings, reading: ReadSettings) -> None:
        self.settings, self.folder = settings, storage.path_of(settings.output_dir)
        kinds.require_room(self.folder, kinds.FolderKind.CHECKPOINT)
        self.ranks = Ranks.from_environment(settings.device)
        self.inputs = corpus.find(settings, reading)
        start = None if settings.init_from is None else checkpoint.locate(settings.init_from)
        require(
            start is None or start.folder.resolve() != self.folder.resolve(),
            "--output_dir would overwrite the model of --init_from",
        )
        free = ("input_file", "output_dir", "device", "overwrite", "vocab_size")
        decisive = {k: v for k, v in asdict(settings).items() if k not in free}
        decisive["output_window_size"] = settings.bits
        decisive |= {"init_from": start and start.fingerprint, "text_key": reading.text_key}
        identities = [[source.identity() for source in sources] for _, sources, _ in self.inputs]
        self.job = Job("train", storage.digest(identities), self.ranks.count, decisive)
        self.model = _new_model(settings) if start is None else weights.load(start)
        self.model.requires_grad_(True).to(self.ranks.device)
        self.optimiser = Optimiser(self.model)
        self.step = 0
        self.prior: tuple[float, ...] = ()
        self.history: list[JsonObject] = []
        self.seen = holdout.hashes([])  # the documents that it has drawn from

    def load(self) -> None:
        path, again = self.folder / STATE, "pass --overwrite to start again"
        if self.settings.overwrite:
            return
        if not path.exists():
            model_folder.refuse_a_model(self.folder)
            return
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except Exception as problem:
            raise CompressorError(f"{path} is damaged ({first_line(problem)}); {again}") from None
        changes = self.job.changes_since(Job(*state["job"]))
        require(not changes, f"{self.folder} holds another run: {changes}; {again}")
        self.model.load_state_dict(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.step, self.prior, self.history = state["step"], state["prior"], state["history"]
        self.seen = np.asarray(state.get("seen", self.seen))  # formats 1 to 4 have none
        log.info("Resuming at step %d", self.step)

    def save(self) -> None:
        job = self.job
        state = {
            "job": (job.stage, job.input, job.num_processes, job.settings),
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "step": self.step,
            "prior": self.prior,
            "history": self.history,
            "seen": torch.tensor(self.seen),
        }
        buffer = io.BytesIO()  # torch.save would hide a full disk behind its own exception
        torch.save(state, buffer)
        storage.write_bytes(self.folder / STATE, buffer.getvalue())

    def documents(self, step: int) -> sample.Sample:
        """The documents of the round that begins here. Every rank has the same."""
        size = min(max(self._pool_bytes * READ_AHEAD, LEAST_READ), MOST_READ)
        rng = np.random.default_rng([self.settings.seed, step])
        with telemetry.span("data_load", size):
            return sample.gather(self.inputs, size, rng)

    @property
    def _pool_bytes(self) -> int:
        settings = self.settings
        return min(settings.batch_bytes * settings.checkpoint_steps // 2, MOST_POOL_BYTES)

    def next_pool(self, rng: np.random.Generator) -> Crops:
        settings, size, documents = self.settings, self._pool_bytes, self.documents(self.step)
        passages = corpus.passages(documents, size, rng)
        self.seen = holdout.listed(np.append(self.seen, holdout.hashes(documents.texts)))
        self.prior = self.prior or byte_prior(passages)
        starts = None
        if settings.init_from is not None or self.step >= TUNE_FROM * settings.steps:
            with telemetry.span("scoring", size, str(self.ranks.device)):
                starts = self.probe().window_starts(passages, settings.bits)
            self.prior = byte_prior(passages, starts)
        self.prior = self.ranks.first(self.prior)
        return Crops(passages, starts)

    def probe(self) -> Probe:
        return Probe(self.model, self.ranks.device, self.prior)

    def train(self, recorder: Recorder) -> None:
        settings, ranks, device = self.settings, self.ranks, self.ranks.device
        bf16 = settings.precision == "bf16" or (settings.precision == "auto" and has_bf16(device))
        loss_of: nn.Module = _Loss(self.model)
        if ranks.count > 1:
            loss_of = nn.parallel.DistributedDataParallel(loss_of, broadcast_buffers=False)
        held_out = corpus.held_out(self.documents(0))
        if self.step == 0 and ranks.rank == 0:
            self.held_out_bits(held_out)
        with Progress("Training", settings.steps, " steps", self.step) as progress:
            while self.step < settings.steps:
                rng = np.random.default_rng([settings.seed, self.step, ranks.rank])
                crops, losses = self.next_pool(rng), []
                for _ in range(min(settings.checkpoint_steps, settings.steps - self.step)):
                    with telemetry.span("training", settings.batch_bytes, str(device)):
                        batch = crops.batch(settings.batch_bytes, self.model.config.max_seqlen, rng)
                        with (
                            trainable_attention(),
                            torch.autocast(device.type, torch.bfloat16, enabled=bf16),
                        ):
                            loss = loss_of([part.to(device) for part in batch])
                        losses.append(loss.item())
                    require(math.isfinite(losses[-1]), "the loss diverged; lower --learning_rate")
                    ranks.wait()  # here, so that a slow rank shows as waiting and not as training
                    with telemetry.span("training", device=str(device)):
                        self.model.zero_grad()
                        loss.backward()
                        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
                        factor = rate_factor(self.step, settings.steps)
                        self.optimiser.step(settings.learning_rate * factor)
                    self.step += 1
                    progress.update(self.step)
                    recorder.progress(fraction=self.step / settings.steps)
                if ranks.rank == 0:
                    entry = {"step": self.step, "training": float(np.mean(losses))}
                    self.history.append(entry | {"held_out": self.held_out_bits(held_out)})
                    recorder.event("validation", **self.history[-1])
                    with telemetry.span("checkpoint_save"):
                        self.save()

    def held_out_bits(self, held_out: dict[str, list[bytes]]) -> dict[str, float]:
        with telemetry.span("validation", device=str(self.ranks.device)):
            probe = self.probe()
            bits = {
                name: float(np.concatenate(probe.scores(passages)).mean(dtype=np.float64))
                for name, passages in held_out.items()
                if passages
            }
        said = ", ".join(f"{name} {value:.3f}" for name, value in bits.items())
        log.info("Step %d, held-out bits per byte: %s", self.step, said or "too little text")
        return bits

    def publish(self) -> None:
        summary = {"settings": self.job.settings, "history": self.history}
        save, device = partial(weights.save, self.model), str(self.ranks.device)

        def build(request: Request) -> ArrayFile:
            return request.build(self.settings.codes)

        about = self.prior, summary, self.seen, corpus.readers(self.inputs)
        model_folder.publish(self.settings, save, build, *about, device)


def train(settings: TrainSettings, reading: ReadSettings) -> None:
    with Recorder() as recorder:
        with telemetry.span("model_load"):
            run = _Run(settings, reading)
        with telemetry.span("checkpoint_load"):
            run.load()
        ranks, size = run.ranks, f"{run.model.config.num_parameters:,}"
        if ranks.rank:
            logging.getLogger("compressor").setLevel(logging.WARNING)
        log.info("Training %s parameters on %s", size, ranks.device)
        run.folder.mkdir(parents=True, exist_ok=True)
        recorder.open(
            OutputFolder(run.folder),
            output=TRAINING,
            job=run.job.id,
            shard=ranks.rank,
            shards=ranks.count,
        )
        with ranks.joined():
            run.train(recorder)
            # The last prior is counted with the finished model.
            run.next_pool(np.random.default_rng([settings.seed, run.step, ranks.rank]))
        if ranks.rank == 0:
            with telemetry.span("writing"):
                run.publish()


def _new_model(settings: TrainSettings) -> ByteModel:
    model, generator = ByteModel(PRESETS[settings.preset]), torch.Generator()
    generator.manual_seed(settings.seed)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            writes_residual = name.endswith(("wo.weight", "w2.weight", "output.weight"))
            spread = parameter.shape[1] ** -0.5 * (0.25 if writes_residual else 1.0)
            nn.init.normal_(parameter, std=0.5 if "embed" in name else spread, generator=generator)
    return model
