"""Int8 models come back from their files."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from support.field import clusters
from support.random_models import FEATURED, candidates

KEPT = Path(__file__).parent / "data"


@pytest.mark.parametrize("seed", range(0, len(FEATURED), 3))
@pytest.mark.slow
def test_a_trainer_goes_on_byte_for_byte(seed, tmp_path):
    case = next(candidates("int8", seed))
    trainer = case.trainer()
    trainer.backward(*case.samples())
    trainer.save(tmp_path / "first")
    loaded = pg.Trainer.load(tmp_path / "first")
    for name, one in (("a", trainer), ("b", loaded)):
        one.step()
        one.backward(*case.samples())
        one.save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_version_2_file_still_predicts_the_same():
    model = pg.load(KEPT / "int8_v2.safetensors")
    x = np.linspace(-1, 1, 128).reshape(1, 2, 8, 8)
    np.testing.assert_allclose(model.predict(x), [[0.314488, 0.2256411, 0.4598709]], rtol=1e-5)
    assert model[0].weight.value.format == "sym:8/row"


def test_version_2_files_from_the_field_still_open_whole():
    x, _ = clusters(12, 4)
    taught = pg.Trainer.load(KEPT / "replay_v2.safetensors")
    assert (taught.replay.counts, taught.model.untaught) == ([2, 2, 2, 2, 0], [4])
    assert taught.rehearse(2) == pytest.approx(1.376238, rel=1e-5)
    watching = pg.Trainer.load(KEPT / "anomalies_v2.safetensors")
    assert watching.model.threshold == 1.5
    np.testing.assert_allclose(watching.score(x[:2]), [6.000112, 5.427758], rtol=1e-5)
    outputs = pg.load(KEPT / "regression_v2.safetensors").predict(x[:1])
    np.testing.assert_allclose(outputs, [[791.9616, -0.04577672, 0.6330004]], rtol=1e-5)
