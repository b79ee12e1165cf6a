"""Files of every released format version still open, whole, and go on learning."""

import json

import numpy as np
import pytest

import onlinebayes as ob
from tests.contract.cases import CASES
from tests.contract.saved_models import FOLDER, answers, rows

FILES = sorted(FOLDER.glob("*/*.npz"))


def test_every_model_has_a_file():
    assert {type(ob.load(path)).__name__ for path in FILES} == {case.model for case in CASES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_gives_the_answers_it_gave(path):
    model, then = ob.load(path), json.loads(path.with_suffix(".json").read_text())
    now = answers(model)
    assert (now["n_rows"], now["names"]) == (then["n_rows"], then["names"])
    (means, sds), (old_means, old_sds) = np.transpose(now["summary"]), np.transpose(then["summary"])
    np.testing.assert_allclose((means - old_means) / old_sds, 0, atol=0.02)
    np.testing.assert_allclose(sds, old_sds, rtol=0.02)
    np.testing.assert_allclose(now["forecasts"], then["forecasts"], rtol=1e-6)
    later = answers(model.update(rows(100, 3)))
    assert later["n_rows"] == then["n_rows"] + 100 and np.isfinite(later["summary"]).all()
