"""Several large terms, held sparsely, under a law with several predictors."""

import pytest

from tests.reference.crossed import assert_alike, densely, law_table, sparsely

pytestmark = pytest.mark.filterwarnings("error::onlinebayes.FitWarning")

TERMS = "x + (1 | g) + (1 | h)"
LAWS = {
    "inflated": ("sparse", {"zero_inflation": "~ x"}),
    "hurdle": ("sparse", {"hurdle": "~ x + (1 | h)"}),
    "censored": ("capped", {"censored": "is_capped"}),
    "linear": ("y", {"variance": "linear"}),
    "kappa": ("y", {"kappa": "~ x"}),
}


@pytest.mark.parametrize("law", LAWS)
def test_each_law_matches_its_dense_fit(law):
    response, options = LAWS[law]
    rows = law_table(8000, 200, 140)
    ours, theirs = (fit(f"{response} ~ {TERMS}", rows, **options) for fit in (sparsely, densely))
    assert_alike(ours.summary(), theirs.summary())
    assert_alike(ours.group_effects("g"), theirs.group_effects("g"))
    assert ours.predict(rows[:400]) == pytest.approx(theirs.predict(rows[:400]), rel=0.02)
