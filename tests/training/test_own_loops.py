"""Loops of backward and step: their schedules, interrupts, and other trainers."""

import itertools
import sys
import threading

import pytest

import packgrad as pg
from packgrad import layers as L
from support.trainers import labelled, small_model, stored, weight_bytes

pytestmark = pytest.mark.filterwarnings("error")
X, Y = labelled(20)
HALVING = pg.schedules.Exponential(0.1, 0.5)


def one_pass(trainer, lr=None, x=X, y=Y):
    for start in range(0, len(x), 4):
        trainer.backward(x[start : start + 4], y[start : start + 4])
        trainer.step(lr)


def test_a_loop_that_ends_its_epochs_trains_as_fit_does():
    looped, fitted = (pg.Trainer(small_model(), pg.SGD(HALVING)) for _ in range(2))
    for _ in range(5):
        one_pass(looped)
        looped.end_epoch()
    fitted.fit(X, Y, epochs=5, batch_size=4, shuffle=False)
    assert (looped.epoch, weight_bytes(looped.model)) == (5, weight_bytes(fitted.model))


def test_a_stuck_schedule_warns_once():
    trainer = pg.Trainer(small_model(), pg.SGD(HALVING))
    with pytest.warns(UserWarning, match="end_epoch") as caught:
        for _ in range(10):
            one_pass(trainer)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("rate", "lr", "data"),
    [(0.1, None, X), (lambda _: 0.1, None, X), (HALVING, 0.1, X), (HALVING, None, None)],
    ids=["number", "constant", "own rate", "long epoch"],
)
def test_other_loops_do_not_warn(rate, lr, data):
    trainer = pg.Trainer(small_model(), pg.SGD(rate))
    for seed in range(20):
        one_pass(trainer, lr, labelled(seed=seed)[0] if data is None else data)
    assert trainer.snapshot().steps == 100


def interrupted(action, opcode):
    """Raises KeyboardInterrupt at that opcode of the trainer's own code, if it gets so far."""
    count = itertools.count()
    files = ("trainer.py", "runner.py", "learner.py", "state.py", "locking.py")

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(count) == opcode:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.endswith(files) else None

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs it before `settrace`.
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt as error:
        return error  # Its frames stay alive, as they do at a prompt.
    finally:
        sys.settrace(before)
    return None


def state_of(trainer):
    state = trainer.snapshot()
    return {k: stored(t) for k, t in state.tensors.items()}, state.steps, state.pending


@pytest.mark.parametrize(
    "call",
    ["backward", "step", *(pytest.param(c, marks=pytest.mark.slow) for c in ("fit", "restore"))],
)
def test_an_interrupt_at_any_opcode_leaves_a_whole_state(call):
    model = pg.Sequential(L.Linear(4, 3), input_shape=4)
    trainer, (x, y) = pg.Trainer(model, pg.SGD(0.1, momentum=0.9)), labelled(2, (4,))
    fresh, whole = trainer.snapshot(), [state_of(trainer)]
    trainer.backward(x, y)
    start = trainer.snapshot()
    action = {
        "backward": lambda: trainer.backward(x, y),
        "step": trainer.step,
        "fit": lambda: trainer.fit(x, y, progress=False),
        "restore": lambda: trainer.restore(fresh),
    }[call]
    whole.append(state_of(trainer))
    action()
    whole.append(state_of(trainer))
    for opcode in itertools.count():
        trainer.restore(start)
        error = interrupted(action, opcode)
        assert state_of(trainer) in whole, opcode
        if error is None:
            break
    assert opcode > 100


class Meanwhile(pg.callbacks.Callback):
    """Calls `action` in another thread while the fit is busy."""

    def __init__(self, action):
        self.action, self.errors = action, []

    def attempt(self):
        try:
            self.action()
        except pg.PackgradError as error:
            self.errors.append(str(error))

    def on_samples(self, fit, count):
        (thread := threading.Thread(target=self.attempt)).start()
        thread.join()


@pytest.mark.parametrize("frozen", [False, True])
def test_two_trainers_may_take_turns_but_not_train_a_layer_at_once(frozen):
    model = small_model()
    other = pg.Sequential(*model[:-1], L.Linear(20, 3), input_shape=model.input_shape)
    if frozen:
        model[:-1].freeze()
    first, second = (pg.Trainer(each, pg.SGD(0.1)) for each in (model, other))
    second.backward(X, Y)
    first.fit(X, Y, callbacks=[meanwhile := Meanwhile(lambda: second.backward(X, Y))])
    assert any("another trainer" in error for error in meanwhile.errors) != frozen
    assert (second.snapshot().pending == len(X)) != frozen
    second.step()
    first.fit(X, Y, callbacks=[meanwhile := Meanwhile(first.snapshot)])
    assert "this trainer is already running" in meanwhile.errors[0]
