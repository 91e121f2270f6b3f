"""All that a stage needs to carry on after an epoch, as flat tensors."""

from collections import defaultdict

import torch
from torch import nn

from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.engine.workspace import Tensors


class Progress:
    """`best` holds the weights of the best epoch so far, if the stage keeps that one."""

    def __init__(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self._model, self._optimiser = model, optimiser
        self.epochs_done = 0
        self.curves: dict[str, list[list[float]]] = defaultdict(list)
        self.best: Tensors = {}

    def snapshot(self) -> Tensors:
        """Each tensor is named `group/name`."""
        scaler, states = accelerator().scaler, self._optimiser.state_dict()["state"]
        groups = {
            "model": self._model.state_dict(),
            "best": self.best,
            "adam": {f"{number}/{key}": value for number in states for key, value in states[number].items()},
            "scaler": {key: torch.tensor(value) for key, value in scaler.state_dict().items()}
            if scaler
            else {},
            "curves": {
                name: torch.tensor(points, dtype=torch.float64) for name, points in self.curves.items()
            },
            "epochs": {"done": torch.tensor(self.epochs_done)},
        }
        return {f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()}

    def restore(self, saved: Tensors) -> None:
        """The inverse of `snapshot`."""
        groups: dict[str, Tensors] = defaultdict(dict)
        for path, tensor in saved.items():
            group, name = path.split("/", 1)
            groups[group][name] = tensor
        self._model.load_state_dict(groups["model"])
        parameters = [parameter for group in self._optimiser.param_groups for parameter in group["params"]]
        for path, value in groups["adam"].items():
            number, key = path.split("/")
            parameter = parameters[int(number)]
            # The fused optimiser needs each moment in its parameter's memory layout.
            self._optimiser.state[parameter][key] = (
                value.to(parameter.device, copy=True)
                if key == "step"
                else torch.empty_like(parameter).copy_(value)
            )
        if (scaler := accelerator().scaler) and groups["scaler"]:
            scaler.load_state_dict({key: value.item() for key, value in groups["scaler"].items()})
        self.curves.update({name: groups["curves"][name].tolist() for name in sorted(groups["curves"])})
        self.epochs_done, self.best = int(groups["epochs"]["done"]), groups["best"]
