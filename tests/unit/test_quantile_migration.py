"""A version 1 quantile model's slopes were independent."""

import pytest

from onlinebayes.checkpoint.migrations.quantile import with_independent_slopes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y ~ x + (1 + x | g)", "y ~ x + (1 + center(x) || g)"),
        ("y ~ (1|h) + (I(`a b`^2)|g)", "y ~ (1|h) + (center(I(`a b`^2))||g)"),
        ("y ~ `a|b` + (0 + x + `a|b` | g)", "y ~ `a|b` + (0 + x + `a|b` || g)"),
        ("y ~ C(f, ref='a|b') + (0 + x | g)", "y ~ C(f, ref='a|b') + (0 + x | g)"),
    ],
)
def test_only_the_bar_of_several_effects_is_doubled(old, new):
    assert with_independent_slopes(old) == new
