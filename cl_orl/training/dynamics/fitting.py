"""Fitting a dynamics ensemble to one dataset, an epoch at a time, with early stopping."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble, bootstrap, holdout_split
from cl_orl.algos.dynamics.network import Examples
from cl_orl.core.batch import Batch
from cl_orl.core.optimiser import Optimiser
from cl_orl.errors import DivergedError
from cl_orl.randomness import named_stream
from cl_orl.training.capture.repeater import Repeater
from cl_orl.training.inputs import fit_scaler

_LEAST_GAIN, _LEAST_LIKELIHOOD_GAIN = 0.01, 0.001
_UPDATES_PER_PAUSE = 100
# The variance's bounds suit outcomes of about these sizes. Others are learned in units of theirs.
_USUAL_SIZES = (0.01, 30.0)


class Fit:
    """The fitting of one ensemble, which can be saved and continued after any epoch.

    Each member trains on its own bootstrap resample, and keeps the weights that did best on the
    held-out rows.

    Args:
        model: The ensemble to fit, in place.
        data: The task's rows, with raw observations.
    """

    def __init__(self, model: Ensemble, data: Batch) -> None:
        self.model, network, config = model, model.network, model.config
        self._seed, device = network.layout.seed, network.layout.device
        training, held_out = holdout_split(len(data), self._seed)
        self._held_out = data[held_out]
        self._resamples = bootstrap(training, config.members, self._seed)
        self._examples = network.examples(replace(data, task=0))
        scaler = fit_scaler(self._examples.inputs.cpu()[training].numpy())
        model.centre.copy_(torch.as_tensor(scaler.mean))
        model.scale.copy_(torch.as_tensor(scaler.std))
        self._examples.inputs.sub_(model.centre).div_(model.scale)
        sizes = self._examples.outcomes.square().mean(0).sqrt()
        awkward = (sizes > 0) & ((sizes < _USUAL_SIZES[0]) | (sizes > _USUAL_SIZES[1]))
        self._examples.outcomes.div_(model.unit.copy_(torch.where(awkward, sizes, 1.0)))
        self._rows = self._resamples[:, : config.batch_size].to(device, copy=True).contiguous()
        self._optimiser = Optimiser(network.group(), one_task_only=True)
        self._repeater = Repeater("The dynamics model's updates", device)
        self._best = network.weights.clone()
        self._best_errors = torch.full((config.members,), torch.inf, device=device)
        self._best_losses = self._best_errors.clone()
        self._counts = torch.zeros(2, dtype=torch.int64)  # epochs; epochs since an improvement

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors to save after an epoch. Copying into them restores the fit."""
        names = ("best", "best_errors", "best_losses", "counts")
        own = {name: getattr(self, f"_{name}") for name in names}
        return {"weights": self.model.network.weights, **own, **self._optimiser.state}

    @property
    def epochs(self) -> int:
        return int(self._counts[0])

    @property
    def is_over(self) -> bool:
        config = self.model.config
        return int(self._counts[1]) >= config.patience or self.epochs == config.max_epochs

    def train_epoch(self, pause: Callable[[], None]) -> None:
        """Train for one epoch. `pause` is called now and then, and may raise to abandon it."""
        stream = named_stream(torch.device("cpu"), self._seed, "epoch", self.epochs)
        count, size = self._resamples.shape[1], self._rows.shape[1]
        order = self._resamples[:, torch.randperm(count, generator=stream)].to(self._rows.device)
        for update in range(count // size):
            if update % _UPDATES_PER_PAUSE == 0:
                pause()
                self._optimiser.drop_vanishing_moments()
            self._rows.copy_(order[:, update * size : (update + 1) * size])
            self._repeater.run("update", self._update)
        self._keep_the_best()

    def finish(self) -> None:
        """Give the model each member's best weights, and choose its elites."""
        self._repeater.check()
        self.model.network.weights.copy_(self._best)
        self.model.choose_elites(self._held_out)

    def _update(self) -> Tensor:
        network, rows = self.model.network, self._rows
        examples = Examples(
            *(x.index_select(0, rows.view(-1)).unflatten(0, rows.shape) for x in self._examples)
        )
        with torch.enable_grad(), network.trainable() as weights:
            loss = network.losses(examples, 0).mean(1).sum() + network.bound_penalty(0).sum()
            (gradient,) = torch.autograd.grad(loss, weights)
        self._optimiser.step(gradient)
        return loss.detach()

    def _keep_the_best(self) -> None:
        network, errors = self.model.network, self.model.member_errors(self._held_out)
        if not errors.isfinite().all():
            raise DivergedError(
                f"The dynamics model's error is not finite in epoch {self.epochs + 1}"
            )
        better = errors < (1 - _LEAST_GAIN) * self._best_errors
        # The error settles long before the variance does, which would be left far too wide.
        losses = self.model.member_losses(self._held_out).mean(1)
        sharper = losses < self._best_losses - _LEAST_LIKELIHOOD_GAIN
        better |= sharper & (errors < (1 + _LEAST_GAIN) * self._best_errors)
        self._best_errors[better] = torch.minimum(errors, self._best_errors)[better]
        self._best_losses[better] = losses[better]
        *trunk, bounds, heads = zip(
            *map(network.blocks, (self._best, network.weights)), strict=True
        )
        for best, now in (*trunk, heads):
            best[better] = now[better]
        if better.any():  # The members share the bounds.
            bounds[0].copy_(bounds[1])
        self._counts[0] += 1
        self._counts[1] = 0 if better.any() else self._counts[1] + 1
