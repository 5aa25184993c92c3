"""What PyTorch computes in float64 for a random case, and how far rounding can move that."""

import itertools

import numpy as np
import torch
from numpy.linalg import norm
from torch.nn import functional

import packgrad as pg
from packgrad.parity.torch_twin import _placed
from packgrad.registry.layer import named_parameters, trained_keys, walk

LOSSES = {
    "cross_entropy": functional.cross_entropy,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "huber": functional.huber_loss,
    "reconstruction": functional.mse_loss,
}
#: The last layer whose input, the logits, a loss takes.
AFTER_LOGITS = {"cross_entropy": pg.layers.Softmax, "binary_cross_entropy": pg.layers.Sigmoid}


def optimizer_like(optimizer, parameters):
    settings = {k: v for k, v in vars(optimizer).items() if k not in ("state", "rounding", "clip")}
    return getattr(torch.optim, type(optimizer).__name__)(parameters, **settings)


def _dropout_factors(case, path, layer, shape):
    """What `layer` multiplies each sample by, which depends on its path and the seed alone."""
    model = pg.Sequential(*_placed(type(layer)(layer.p), path.split(".")), input_shape=shape)
    trainer, ones = pg.Trainer(model, pg.SGD(0), "mse", seed=case.seed), np.ones((1, *shape))
    kept = []
    for _ in case.x:
        kept.append(trainer.trace(ones, ones)[f"{path}.fwd"] != 0)
        trainer.backward(ones, ones)
    return torch.from_numpy(np.concatenate(kept) / (1 - layer.p))


class Reference:
    def __init__(self, case):
        self.case, self.module = case, pg.to_torch(case.model).double()
        self.layers = {self.module.get_submodule(p): (p, layer) for p, layer in walk(case.model)}
        self.buffers = {key: value.clone() for key, value in self.module.named_buffers()}
        self.factors, self.inputs = {}, {}
        for part in self.layers:
            part.register_forward_pre_hook(lambda _, inputs: self._wire(inputs[0]))
            part.register_forward_hook(self._after)

    def _shaken(self, values):
        noise = torch.from_numpy(self.rng.uniform(-1, 1, values.shape))
        return values + noise * (self.noise * float(values.detach().abs().max()))

    def _wire(self, values):
        if self.noise:
            values = self._shaken(values)
            if values.requires_grad:
                values.register_hook(self._shaken)
        return values

    def _after(self, part, inputs, output):
        if isinstance(self.layers[part][1], pg.layers.Dropout) and self.rows:
            if part not in self.factors:
                shape = tuple(output.shape[1:])
                self.factors[part] = _dropout_factors(self.case, *self.layers[part], shape)
            output = output * self.factors[part][self.rows]
        self.inputs[self.layers[part][0]] = inputs[0]
        return self._wire(output)

    def results(self, noise=0.0, seed=0):
        """Predictions, the mean loss, its gradients, and the statistics that it leaves.

        Every wire and gradient is shaken by up to `noise` times its largest value.
        """
        case, module = self.case, self.module.eval()
        self.noise, self.rng, self.rows = noise, np.random.default_rng(seed), None
        x, y = torch.from_numpy(case.x).double(), torch.from_numpy(case.y).double()
        module.zero_grad()
        with torch.no_grad():
            for key, value in module.named_buffers():
                value.copy_(self.buffers[key])
            results = {"predictions": module(x), "loss": 0}
        for part, (_, layer) in self.layers.items():
            part.training = layer.uses_batch_statistics and case.micro_batch > 1
        for start in range(0, len(x), case.micro_batch):
            self.rows = slice(start, start + case.micro_batch)
            scores, targets = module(x[self.rows]), y[self.rows]
            if isinstance(case.model[-1], AFTER_LOGITS.get(case.loss, ())):
                scores = self.inputs[str(len(case.model) - 1)]
            if case.loss == "reconstruction":
                standardized = self.inputs["1" if case.model[0].makes_features else "0"]
                targets = standardized.reshape(scores.shape)
            results["loss"] += LOSSES[case.loss](scores, targets) * len(scores) / len(x)
        results["loss"].backward()
        for key in trained_keys(case.model):
            results[f"{key}.grad"] = self._shaken(module.get_parameter(key).grad)
        for key, parameter in named_parameters(case.model).items():
            if parameter.statistic:
                results[key] = module.get_buffer(key)
        return {key: value.detach().numpy().copy() for key, value in results.items()}

    def bounds(self, exact, noise, limits):
        """How far each result moves under that noise, and at least that share of itself.

        Each pattern is tried with both signs, so that a nearby kink or tie is crossed. It gives
        None as soon as a bound passes its limit.
        """
        bounds = dict.fromkeys(exact, 0)
        for seed, sign in itertools.product(range(2), (1, -1)):
            shaken = self.results(sign * noise, seed)
            for key, value in exact.items():
                bound = norm(shaken[key] - value) + noise * norm(value)
                if not bound <= limits[key]:
                    return None
                bounds[key] = max(bounds[key], bound)
        return bounds
