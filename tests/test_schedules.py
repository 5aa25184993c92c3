"""The schedules give the learning rates of PyTorch's schedulers, once for each epoch."""

import numpy as np
import pytest

import packgrad as pg
from packgrad.schedules import Cosine, Exponential, Step


@pytest.mark.filterwarnings("error:the cosine schedule")
@pytest.mark.parametrize(
    ("schedule", "counterpart", "arguments"),
    [
        (Step(0.1, 3, 0.5), "StepLR", (3, 0.5)),
        (Step(0.1, 1, 1.5), "StepLR", (1, 1.5)),
        (Exponential(0.1, 0.9), "ExponentialLR", (0.9,)),
        (Cosine(0.1, 20), "CosineAnnealingLR", (20,)),
        (Cosine(0.1, 20, min_lr=0.03), "CosineAnnealingLR", (20, 0.03)),
    ],
)
def test_rates_are_those_of_torch(schedule, counterpart, arguments):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = getattr(torch.optim.lr_scheduler, counterpart)(optimizer, *arguments)
    for epoch in range(20):
        assert schedule(epoch) == pytest.approx(scheduler.get_last_lr()[0], rel=1e-12)
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("epoch", [5, 6, 10])
def test_past_its_end_a_cosine_stays_down_and_warns(epoch):
    with pytest.warns(UserWarning, match="ended after 5 epochs"):
        assert Cosine(0.1, 5, min_lr=0.01)(epoch) == 0.01


def trainer_with(lr):
    model = pg.Sequential(pg.layers.Linear(1, 1, bias=False), input_shape=1)
    model[0].weight.value = [[1]]
    return pg.Trainer(model, pg.SGD(lr, clip=None), "mse")


def test_a_schedule_advances_by_epochs_and_carries_on_between_fits():
    trainer = trainer_with(Exponential(0.2, 0.5))
    for epochs in (2, 1):
        trainer.fit(np.ones((2, 1)), np.zeros((2, 1)), epochs, batch_size=1)
    # The loss is weight ** 2, so each of an epoch's two steps multiplies the weight by 1 - 2 lr.
    assert trainer.model.state_dict()["0.weight"].item() == pytest.approx((0.6 * 0.8 * 0.9) ** 2)


@pytest.mark.parametrize("lr", [lambda epoch: -1, lambda epoch: None, lambda epoch: np.inf])
def test_a_bad_rate_from_a_schedule_is_refused_before_the_step(lr):
    trainer = trainer_with(lr)
    with pytest.raises(pg.PackgradError, match="lr"):
        trainer.fit([[1.0]], [[0.0]])
    assert trainer.model.state_dict()["0.weight"].item() == 1


@pytest.mark.parametrize(
    ("kind", "arguments", "name"),
    [
        (Step, (-0.1, 1, 0.5), "lr"),
        (Step, (0.1, 0, 0.5), "step_size"),
        (Step, (0.1, 1.5, 0.5), "step_size"),
        (Exponential, (0.1, -1), "gamma"),
        (Cosine, (0.1, 0), "epochs"),
        (Cosine, (0.1, 5, np.nan), "min_lr"),
    ],
)
def test_a_bad_setting_is_refused_by_name(kind, arguments, name):
    with pytest.raises(pg.PackgradError, match=name):
        kind(*arguments)
