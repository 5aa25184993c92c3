"""Merged learners, against one learner that had all the lessons and against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import packgrad as pg
from packgrad import layers as L
from support.fleets import detector, lessons, model, taught, teachable

MOST = 2**18


def state(learner):
    return {name: tensor.numpy() for name, tensor in learner.snapshot().tensors.items()}


def head(learner, name):
    return learner.model[-1].parameters()[name].value.data


def assert_same_head(merged, one):
    for name in one.model[-1].parameters():
        assert_allclose(head(merged, name), head(one, name), rtol=1e-4, atol=2e-5, err_msg=name)
    assert merged.snapshot().samples == one.snapshot().samples


@pytest.mark.parametrize("fixed_covariance", [False, True])
@pytest.mark.parametrize("second_round", [False, True])
def test_a_merge_equals_one_learner_with_all_lessons(second_round, fixed_covariance):
    start = teachable(budget=teachable().memory.ram - 1 if fixed_covariance else None)
    assert start.model[-1].learns_covariance != fixed_covariance
    if second_round:
        start.teach(*lessons([0, 1, 3], 5, seed=9))
    each = [lessons([0, 3], 7, 1), lessons([0, 1, 2, 4], 3, 2), lessons([3, 4], 1, 3)]
    each[0][0][0] *= 100  # a wild lesson, which counts less
    devices = [*(taught(start, own) for own in each), start.copy()]
    before = [state(device) for device in devices]
    merged = pg.merge(devices, start if second_round else None)
    assert_same_head(merged, taught(start, *each))
    assert merged.untaught == []
    np.testing.assert_equal([state(device) for device in devices], before)


def test_a_spare_class_is_named_by_those_who_were_taught_it():
    start = teachable()
    ann, bob = taught(start, lessons([3], 5, 1)), taught(start, lessons([4], 5, 2))
    ann.model.classes = [*"abc", "jump", "spare 2"]
    bob.model.classes = [*"abc", "spare 1", "row"]
    merged, (x, y) = pg.merge([ann, bob]), lessons(range(5), 10, 3)
    assert merged.model.classes == [*"abc", "jump", "row"]
    assert merged.evaluate(x, y).accuracy > 0.9
    bob.model.classes = [*"abc", "spare 1", "jump"]
    with pytest.raises(pg.PackgradError, match="'jump' at different indices"):
        pg.merge([ann, bob])
    bob.teach(*lessons([3], 1, 4))
    with pytest.raises(pg.PackgradError, match=r"class 3 is 'jump' in learners\[0\], but 'spare"):
        pg.merge([ann, bob])


@pytest.mark.filterwarnings("ignore:this model keeps the standardization")
def test_what_cannot_be_merged_is_refused_with_its_cause():
    start, x = teachable(), lessons([0], 30)[0]
    scaled = pg.Teachable(model().standardize(0.3, 0.8), *lessons(range(3), 30), spare=2)
    later = taught(start, lessons([0], 2))
    damaged = later.copy()
    head(damaged, "means")[0] = 1e30
    for learners, common, cause in [
        ([later, damaged], None, "no lessons lead to them"),
        ([], None, "nothing to merge"),
        (start, None, "a list of learners"),
        ([model()], None, "but is a Sequential"),
        ([start, detector(x)], None, "is a Detector"),
        ([start, teachable(seed=1)], None, "the frozen weights"),
        ([start, scaled], None, "the standardization"),
        ([detector(), detector(x)], None, "the layers"),
        ([start], later, "fewer samples than start"),
        ([taught(start, lessons([1], 5))], later, "lacks lessons"),
    ]:
        with pytest.raises(pg.PackgradError, match=cause):
            pg.merge(learners, common)


def test_full_counts_stay_full_and_means_do_not_overshoot():
    one = taught(teachable(), lessons(range(3), 20))
    head(one, "counts")[:3] = head(one, "factor")[-1] = MOST - 10
    full = pg.merge([one, one])
    assert head(full, "counts").max() == head(full, "factor")[-1] == MOST
    device = taught(full, (np.repeat(lessons([1], 1)[0], 20_000, axis=0), np.zeros(20_000, int)))
    merged, means = pg.merge([device] * 50, full), head(full, "means")
    whole_way = np.linalg.norm(means[1] - means[0])
    assert 0.5 < np.linalg.norm(head(merged, "means")[0] - means[0]) / whole_way < 1.1
    assert_array_equal(head(merged, "factor"), head(full, "factor"))


# ---- Detectors ----


def place(centre, count=30, seed=0):
    return (np.random.default_rng(seed).normal(size=(count, 6)) + centre).astype(np.float32)


def test_fitted_detectors_keep_their_new_places_apart():
    start, far = detector(place(0, 200)), 60 * np.eye(6)
    each = [(place(centre, seed=i),) for i, centre in enumerate([0, far[0], far[1], far[0]], 1)]
    merged, one = pg.merge([taught(start, own) for own in each]), taught(start, *each)
    assert sorted(head(merged, "counts")) == sorted(head(one, "counts"))
    x = np.vstack([place(centre, 20, 9) for centre in (0, far[0], far[1], (far[0] + far[1]) / 2)])
    assert_allclose(merged.score(x), one.score(x), rtol=1e-3)
    flagged = merged.score(x) > merged.threshold
    assert flagged[:60].mean() < 0.05
    assert flagged[60:].all()


def test_glitches_give_way_but_no_learned_place_is_dropped():
    start, far = detector(place(0, 200)), 60 * np.eye(6)
    devices = [taught(start, (place(centre),)) for centre in far[:5]]
    glitch = taught(start, (place(far[5], 1),))
    assert head(pg.merge([glitch, *devices[:4]]), "counts")[-4:].tolist() == [30] * 4
    assert head(pg.merge([glitch] * 3, glitch), "counts").sum() == 1
    with pytest.raises(pg.PackgradError, match="5 new kinds of normal"):
        pg.merge(devices)


@pytest.mark.parametrize("before", [0, 2, 40])
def test_blank_detectors_pool_their_moments(before):
    first = place(0, before)
    start = taught(detector(), (first,)) if before else detector()
    each = [place(i, count, i) for i, count in enumerate([300, 200, 1], 1)]
    merged, x = pg.merge([taught(start, (own,)) for own in each], start), np.vstack([first, *each])
    means, squares = np.split(head(merged, "moments")[:-1], 2)
    assert head(merged, "moments")[-1] == len(x)
    # A device starts from the median of three lessons, and cuts far ones off.
    assert_allclose(means, x.mean(axis=0), atol=0.05)
    assert_allclose(squares / len(x), x.var(axis=0), rtol=0.06)
    assert (merged.score(x) > merged.threshold).mean() < 0.05
    assert (merged.score(place(8)) > merged.threshold).all()


@pytest.mark.parametrize("counts", [(1, 1), (2, 0, 2), (1, 1, 1)])
def test_lessons_that_a_blank_detector_has_only_kept_are_taught(counts):
    each = [(place(0, count, seed),) for seed, count in enumerate(counts) if count]
    merged = pg.merge([detector(), *(taught(detector(), own) for own in each)])
    assert_same_head(merged, taught(detector(), *each))
    assert merged.threshold is None


def test_the_threshold_follows_the_devices_rule():
    device = taught(detector(), (place(0, 1100),))
    assert pg.merge([device, device]).threshold == pytest.approx(device.threshold, rel=1e-5)
    young = [taught(teachable(), lessons(range(3), 2, seed)) for seed in (1, 2)]
    assert young[0].threshold is None
    assert pg.merge(young).threshold > 0


# ---- Trainers ----


def fine_tuned(start, *each):
    devices = [start.copy() for _ in each]
    for device, own in zip(devices, each, strict=True):
        device.learn(*own)
    return devices


@pytest.mark.parametrize("weights", ["float32", "sym:8", "asym:4/8"])
def test_trainers_merge_by_a_mean_weighted_by_their_own_samples(weights):
    network = model().set_precision(weights=weights, bias="float32")
    network[0].freeze()
    start = pg.Trainer(network, pg.AdamW(0.02))
    start.learn(*lessons(range(3), 20))
    devices = fine_tuned(start, lessons([0, 1], 5, 1), lessons(range(3), 10, 2))
    devices[0].backward(*lessons([0], 3))
    merged = pg.merge(devices, start)
    ann, bob, found = *map(state, devices), state(merged)
    expected = (ann["2.weight"] + 3 * bob["2.weight"]) / 4
    step = np.ptp(expected) / {"float32": 1e6, "sym:8": 127, "asym:4/8": 15}[weights]
    assert_allclose(found["2.weight"], expected, atol=step)
    assert_allclose(found["2.bias"], (ann["2.bias"] + 3 * bob["2.bias"]) / 4, atol=1e-6)
    assert merged.model[0].weight.value.data.tobytes() == network[0].weight.value.data.tobytes()
    assert not found["2.weight.grad"].any()
    assert not found["2.weight.second_moment"].any()
    counters = merged.snapshot()
    assert (counters.samples, counters.pending, counters.first_steps["2.bias"]) == (100, 0, 100)


def test_a_class_that_one_trainer_was_taught_reaches_all_with_its_examples():
    network = model()
    pg.Trainer(network, pg.AdamW(0.02)).fit(*lessons(range(3), 30), epochs=10, progress=False)
    network.add_classes("spare")[0].freeze()
    start = pg.Trainer(network, pg.SGD(0.05), replay=pg.Replay(8))
    start.remember(*lessons(range(3), 8))
    devices = fine_tuned(start, *(lessons(range(3), 100, seed) for seed in range(4)))
    devices[2].model.classes = [*"abc", "jump"]
    devices[2].remember(*lessons([3], 6))
    devices[2].rehearse(50)
    devices[1].remember(*lessons([0], 2, 5))
    merged = pg.merge(devices, start)
    assert merged.model.classes == [*"abc", "jump"]
    assert merged.replay.counts == [8, 8, 8, 6]
    assert merged.evaluate(*lessons([3], 50, 7)).accuracy > 0.8
    assert merged.evaluate(*lessons(range(3), 50, 7)).accuracy > 0.9
    rows = [
        {row.tobytes() for row in state(t)["replay.examples"]} for t in (start, *devices, merged)
    ]
    assert set().union(*rows[1:-1]) - rows[0] <= rows[-1]
    merged.rehearse(1)


def test_unrelated_trainers_are_refused():
    trainers = [pg.Trainer(model(seed), pg.SGD(0.1)) for seed in (0, 1)]
    with pytest.raises(pg.PackgradError, match="little in common"):
        pg.merge(trainers)


def test_autoencoders_keep_the_highest_threshold_and_average_their_statistics():
    network = pg.Sequential(L.Linear(6, 4), L.BatchNorm1d(4), L.Linear(4, 6), input_shape=6)
    devices = [pg.Trainer(network.copy(), pg.SGD(0.01), "reconstruction", seed=i) for i in range(3)]
    for index, device in enumerate(devices):
        device.fit(place(index, 32), progress=False)
    devices[1].model.threshold, devices[2].model.threshold = 3, 2
    merged = pg.merge(devices)
    assert merged.model.threshold == 3
    expected = np.mean([state(device)["1.running_mean"] for device in devices], axis=0)
    assert_allclose(state(merged)["1.running_mean"], expected, atol=1e-6)


def test_int8_trainers_merge_with_one_that_has_not_learned():
    x, y = lessons(range(3), 30)
    network = model()
    pg.Trainer(network, pg.AdamW(0.02)).fit(x, y, epochs=10, progress=False)
    start = pg.Trainer(pg.to_int8(network, x), pg.SGD(0.01))
    devices = fine_tuned(start, lessons(range(3), 5, 1), lessons(range(3), 5, 2))
    assert pg.merge([start, *devices], start).evaluate(x, y).accuracy > 0.9
