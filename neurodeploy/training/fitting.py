"""The training loop, which can stop after any epoch and go on from there."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from math import ceil, cos, exp, isfinite, pi
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from neurodeploy.medical.scans import Scans
from neurodeploy.results.progress import track
from neurodeploy.tasks.detection.metrics import Precision
from neurodeploy.tasks.detection.scoring import LOWEST_SCORE
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import staged

from .augment import PRESETS, augmented, balanced
from .detector import Detector, reading
from .loss import box_loss, mask_loss, taught_loss
from .scoring import truth_of

_WEIGHT_DECAY = 0.05
_WARM_UP = 0.08
_AVERAGED_SHARE = 0.2
"""The moving average's time constant, as a share of the training."""
_VALIDATIONS = 8
_SAVING_SHARE = 0.02
"""Checkpoints may take this share of the time."""


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _as_teacher(model: nn.Module) -> nn.Module:
    """A copy that keeps its statistics, but gives its outputs undecoded, as in training."""
    copied = deepcopy(model).to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    copied.training = copied.grid.training = True
    return copied


class Fitting:
    def __init__(
        self, detector: Detector, scans: Scans, device: torch.device, teacher: Detector | None
    ) -> None:
        self.detector, self.recipe, self.device = detector, detector.recipe, device
        self.model = detector.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pixels = torch.from_numpy(np.hstack([scans.pixels, scans.masks()])).to(device)
        self.kinds = [case.labels for case in scans.collection.cases]
        self.objects = [
            np.reshape([(*x.corners, x.label) for x in each if not x.ignored], (-1, 5))
            for each in truth_of(scans.collection, detector.classes)
        ]
        self.loss = box_loss(self.model, self.recipe.size, device)
        self.parameters = list(self.model.parameters())
        self.teacher = teacher and _as_teacher(teacher.model).to(self.pixels.device)
        alike = defaultdict(list)
        for name, each in self.model.named_parameters():
            pace = self.model.backbone.PACE if name.startswith("backbone.") else 1
            alike[pace, _WEIGHT_DECAY * (each.ndim > 1)].append(each)
        groups = [{"params": x, "pace": k[0], "weight_decay": k[1]} for k, x in alike.items()]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self.average = None
        if self.recipe.average:
            steps = self.recipe.epochs * ceil(len(scans) / self.recipe.batch_size)
            moving = get_ema_multi_avg_fn(exp(-1 / (_AVERAGED_SHARE * steps)))
            self.average = AveragedModel(self.model, multi_avg_fn=moving, use_buffers=True)

    def _step(
        self, images: torch.Tensor, masks: torch.Tensor, objects: torch.Tensor, done: float
    ) -> torch.Tensor:
        share = min(done / _WARM_UP, 1) * (0.505 + 0.495 * cos(pi * done))
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.learning_rate * share * group["pace"]
        with torch.autocast(self.device.type, torch.bfloat16, _has_bfloat16(self.device)):
            outputs = self.model(images)
            if self.teacher:
                with torch.no_grad():
                    taught = [x.float() for x in self.teacher(images)]
        found, *saliency = outputs = [each.float() for each in outputs]
        loss = self.loss(found, objects) + sum(mask_loss(each, masks) for each in saliency)
        if self.teacher:
            loss = (loss + 2 * taught_loss(outputs, taught)) / 2
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, 10.0, foreach=True)
        self.optimiser.step()
        if self.average:
            self.average.update_parameters(self.model)
        return loss.detach()

    def epoch(self, number: int) -> float:
        """Its randomness depends on its number alone, so a resumed run takes the same course."""
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, number])
        rows = rng.permutation(balanced(self.kinds, rng) if recipe.balance else len(self.kinds))
        size = min(recipe.batch_size, len(rows))
        # Whole batches, topped up from the start: a short one would upset BatchNorm.
        batches = np.resize(rows, (-(-len(rows) // size), size))
        self.model.train()
        losses = []
        for step, batch in enumerate(track(batches, f"Epoch {number + 1}", len(batches)), 1):
            changed = augmented(rng, PRESETS[recipe.augment], self.pixels, self.objects, batch)
            losses.append(self._step(*changed, (number + step / len(batches)) / recipe.epochs))
        if self.average and number + 1 == recipe.epochs:
            self.model.load_state_dict(self.average.module.state_dict())
        return torch.stack(losses).mean().item()

    def save(self, path: Path) -> None:
        tensors = {f"model/{key}": value for key, value in self.model.state_dict().items()}
        if self.average:
            tensors |= {f"average/{key}": value for key, value in self.average.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{key}": value for key, value in state.items()}
        with staged(path, overwrite=True) as fresh:
            plain = {key: value.cpu().contiguous() for key, value in tensors.items()}
            save_file(plain, fresh, {"history": json.dumps(self.detector.history)})

    def restore(self, path: Path) -> None:
        with reading(path.parent), safe_open(path, "pt") as file:
            self.detector.history = json.loads(file.metadata()["history"])
            parts: dict[str, dict[str, torch.Tensor]] = {}
            for key, value in load_file(path).items():
                owner, _, name = key.partition("/")
                parts.setdefault(owner, {})[name] = value
            self.model.load_state_dict(parts.pop("model"))
            if self.average:
                self.average.load_state_dict(parts.pop("average"))
            state = {int(number): each for number, each in parts.items()}
            for each in state.values():  # The fused step needs moments laid out as weights are.
                each |= {k: _channels_last(v) for k, v in each.items() if v.ndim == 4}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})

    def run(
        self, validation: Scans, checkpoint: Path | None, report: Callable[[dict[str, Any]], None]
    ) -> None:
        history, epochs = self.detector.history, self.recipe.epochs
        next_saving = 0.0
        for number in range(len(history), epochs):
            start = time.monotonic()
            row: dict[str, Any] = {"epoch": number + 1, "loss": round(self.epoch(number), 4)}
            if not isfinite(row["loss"]):
                raise NeuroDeployError("The training diverged. Lower the --learning-rate.")
            due = (epochs - number - 1) % max(epochs // _VALIDATIONS, 1) == 0
            if due and validation.collection.classes:
                found = self.detector.find(validation.batches(), LOWEST_SCORE)
                truth = truth_of(validation.collection, self.detector.classes)
                row["validation_map50"] = round(Precision(found, truth).mean, 4)
            ended = time.monotonic()
            history.append(row | {"seconds": round(ended - start, 2)})
            if checkpoint and ended >= next_saving and number + 1 < epochs:
                self.save(checkpoint)
                next_saving = ended + (time.monotonic() - ended) / _SAVING_SHARE
            report(history[-1])


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, memory_format=torch.channels_last).copy_(tensor)
