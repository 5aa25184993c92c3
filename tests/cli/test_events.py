"""Events in whole recordings, from the command line."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support import bursts

#: In an hour of outputs at 1 Hz: events, of which one is weak, and two bursts that are none.
TRUE = [(500, 0, 2), (1000, 1, 2), (1500, 0, 1.1), (2000, 0, 2)]
FALSE = [(2500, 0, 1.3), (3000, 1, 1.35)]
LONG = "model.safetensors long.csv --hop 4"


@pytest.fixture
def listening(user):
    bursts.classifier().save("model.safetensors")
    rows, labels = np.zeros((3624, 2)), ["idle"] * 3624
    for row, channel, height in TRUE + FALSE:
        rows[row : row + 3, channel] = height
    for row, channel, _ in TRUE:
        labels[row : row + 3] = [bursts.CLASSES[channel + 1]] * 3
    user.write("long.csv", zip(*rows.T, labels, strict=True), "a,b,what")
    return user


def counts(scores):
    return [scores[name] for name in ("hits", "misses", "false_alarms")]


def test_predict_prints_events_with_their_times(listening):
    assert listening.run(f"predict {LONG} --ignore what --sample-rate 50") == 0
    header, first, *rest = listening.out.splitlines()
    assert header.split() == ["file", "row", "seconds", "class", "score"]
    assert first.split() == ["long.csv", "508", "10.160", "tap", "1.000"] and len(rest) == 4
    events = listening.json(f"predict {LONG} --ignore what --background idle --background tap")
    assert [(e["row"], e["seconds"]) for e in events["events"]] == [(1008, None), (3008, None)]


def test_eval_counts_by_the_label_column(listening):
    scores = listening.json(f"eval {LONG} --label what --sample-rate 1")
    assert counts(scores) == [3, 1, 2]
    assert scores["hours"] == pytest.approx(1) and scores["false_alarms_per_hour"] == pytest.approx(
        2
    )
    assert "too short to tell a rate below 3.00" in listening.err
    assert listening.json(f"eval {LONG} --label what")["false_alarms_per_hour"] is None
    assert "--sample-rate" in listening.err


def test_eval_draws_hits_against_false_alarms(listening):
    pytest.importorskip("matplotlib")
    scores = listening.json(f"eval {LONG} --label what --sample-rate 1 --plot-events curve.png")
    assert counts(scores) == [3, 1, 2]
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("rate", "expected"), [(0.5, [3, 1, 0]), (4, [4, 0, 2])])
def test_the_threshold_for_a_rate_is_saved_with_the_trainer(listening, rate, expected):
    trainer = pg.Trainer(bursts.classifier(), pg.SGD(0.25))
    trainer.save("model.safetensors")
    chosen = listening.json(
        f"eval {LONG} --label what --sample-rate 1 --false-alarms {rate} -o new"
    )
    assert counts(chosen) == expected
    assert ("takes 6 hours" in listening.err) == (rate < 3)
    assert listening.json("eval new long.csv --label what --events") == chosen
    assert pg.Trainer.load("new").optimizer.lr == 0.25
    listening.json("export new firmware --pause 9")
    header = Path("firmware/packgrad_model.h").read_text()
    assert f"THRESHOLD {np.float32(chosen['threshold']):.8e}f" in header and "PAUSE 9" in header


def test_a_file_of_a_class_holds_one_event_and_any_other_none(listening):
    for name, height in {"tap.1": 2, "tap.2": 0, "idle.1": 0, "cough.1": 2}.items():
        listening.write(f"{name}.csv", bursts.signal(20, [(9, 0, height)]))
    files = "tap.1.csv tap.2.csv idle.1.csv cough.1.csv"
    assert counts(listening.json(f"eval model.safetensors {files} --hop 4")) == [1, 1, 1]
    assert "taking 'cough' as background" in listening.err

    unnamed = bursts.classifier(L.Sigmoid(), classes=["tap"])
    unnamed.classes = None
    unnamed.save("unnamed")
    assert "no name" in listening.refused(f"eval unnamed {files} --hop 4")
    scores = listening.json(f"eval unnamed {files} --hop 4 --background idle --background cough")
    assert counts(scores) == [1, 1, 1]


def test_a_short_clip_of_sound_passes_through_the_window(user):
    soundfile = pytest.importorskip("soundfile")
    model = pg.Sequential(L.AdaptiveMaxPool1d(1), L.Flatten(), L.Linear(1, 1), input_shape=(1, 800))
    model.load_state_dict({"2.weight": [[0.01]], "2.bias": [-5]})
    model.facts = model.facts.replace(classes=["clap"], sample_rate=8000, hop=80)
    model.save("model")
    for name, size, peak in (("clap", 900, 9000), ("noise", 8000, 9)):
        soundfile.write(f"{name}.wav", np.r_[peak, [0] * size].astype(np.int16), 8000)
    assert counts(user.json("eval model clap.wav noise.wav --events")) == [1, 0, 0]
    (event,) = user.json("predict model clap.wav --events")["events"]
    assert event["seconds"] == pytest.approx(0.04)


def test_a_detector_is_scored_on_all_that_is_not_normal(listening):
    bursts.detector(fitted=True).save("detector")
    listening.write("good.csv", bursts.signal(300, [(100, 1, 3)]))
    listening.write("bad.csv", bursts.signal(300, [(100, 0, 3), (200, 0, 3)]))
    scores = listening.json("eval detector good.csv bad.csv --hop 4 --normal good --threshold 3")
    assert [*counts(scores), scores["repeats"]] == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--events", "hop"),
        ("--hop 4 --stride 4", "belongs to windows"),
        ("--hop 4 --background idel", "'idel'"),
        ("--hop 4 --false-alarms 1", "--sample-rate"),
        ("--hop 4 --sample-rate 1 --false-alarms 1 --average 100", "no threshold"),
        ("--hop 4 --sample-rate 1 --false-alarms nan", "false_alarms"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(listening, options, words):
    assert words in listening.refused(
        f"eval model.safetensors long.csv --label what {options} -o n"
    )
    assert not Path("n").exists()
