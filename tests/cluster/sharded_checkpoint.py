"""Under torchrun: save the model of argv[1] as Lingua does, sharded and with AdamW's state."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from compressor.models import weights
from compressor.models.checkpoint import locate

dist.init_process_group("gloo")
model, target = weights.load(locate(sys.argv[1])).requires_grad_(True), Path(sys.argv[2])
fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
optimiser = torch.optim.AdamW(model.parameters(), lr=0)
model(torch.arange(16)[None]).sum().backward()
optimiser.step()
dcp.save(
    dict(zip(("model", "optim"), get_state_dict(model, optimiser), strict=True)),
    checkpoint_id=target,
)
if dist.get_rank() == 0:
    (target / "params.json").write_text(json.dumps({"model": asdict(model.config)}))
dist.destroy_process_group()
