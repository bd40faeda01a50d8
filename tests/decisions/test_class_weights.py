"""Weighting schemes, their grid, and repeated rows as a substitute for weights."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import ParameterGrid
from sklearn.utils.class_weight import compute_sample_weight

from imbweight import class_weights, sample_weights, scheme_grid
from imbweight._data import group_rows_by_class
from imbweight._meta.repeated_rows import repeat_rows

Y = np.repeat([0, 1, 2], [5000, 4500, 500])
COUNTS = st.lists(st.integers(1, 300), min_size=2, max_size=6)


def get_weights(*args, **kwargs):
    return np.array(list(class_weights(*args, **kwargs).values()))


def test_weights_match_closed_forms():
    assert_allclose(get_weights(Y, "INS"), [2 / 3, 20 / 27, 20 / 3])
    assert_array_equal(get_weights(Y, "none"), 1)
    root = np.array([5000, 4500, 500]) ** -0.5
    assert_allclose(get_weights(Y, "isns", normalize="one"), root / root.sum())
    assert_allclose(
        get_weights(Y, "power", power=0.5, normalize="classes"), root / root.mean()
    )
    assert_allclose(get_weights(Y, lambda n: 1 / n), get_weights(Y, "ins"))


@pytest.mark.parametrize(
    ("beta", "ratio"),
    [(0, 1), (0.9, 1), (0.99, 1.007), (0.999, 2.52), (0.9999, 8.07), (1, 10)],
)
def test_ens_weight_ratio_matches_reference(beta, ratio):
    actual = get_weights(Y, "ens", beta=beta)
    assert actual[2] / actual[0] == pytest.approx(ratio, rel=2e-3)


@given(COUNTS, st.sampled_from([1e-300, 0.5, 0.999, 1 - 1e-9, 1 - 1e-15]))
def test_ens_equals_exact_arithmetic(counts, beta):
    exact = np.array(
        [float((1 - Fraction(beta)) / (1 - Fraction(beta) ** n)) for n in counts]
    )
    y = np.repeat(range(len(counts)), counts)
    assert_allclose(
        get_weights(y, "ens", beta=beta, normalize="one"), exact / exact.sum(), 1e-12
    )


def test_large_power_neither_overflows_nor_zeroes_a_class():
    actual = get_weights(np.repeat([0, 1], [100_000, 50_000]), "power", power=120)
    assert_allclose(actual, [3 * 0.5**120, 3])
    assert get_weights(np.repeat([0, 1], [100_000, 1]), "power", power=120).min() > 0


@given(COUNTS)
def test_ins_equals_scikit_learns_balanced(counts):
    y = np.repeat(np.arange(len(counts)) * 7 - 9, counts)
    assert_allclose(sample_weights(y), compute_sample_weight("balanced", y))


@pytest.mark.parametrize("scheme", ["ins", "isns", "ens"])
def test_weights_count_as_repeated_rows(scheme, rng):
    user_weights = rng.integers(4, size=len(Y))
    expected = get_weights(Y.repeat(user_weights), scheme)
    assert_allclose(get_weights(Y, scheme, sample_weight=user_weights), expected)
    assert_allclose(
        sample_weights(Y, scheme, sample_weight=user_weights),
        expected[Y] * user_weights,
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scheme": "ens", "beta": 1.1}, "beta"),
        ({"scheme": "ens", "beta": np.nan}, "beta"),
        ({"scheme": "power", "power": -1}, "power"),
        ({"scheme": "power"}, "power"),
        ({"power": 1, "beta": 0.9}, "only one of power and beta"),
        ({"scheme": "inverse"}, "scheme must be"),
        ({"scheme": None}, "scheme must be"),
        ({"scheme": lambda n: n[:1]}, "each of the 3"),
        ({"scheme": lambda n: -n}, "positive"),
        ({"normalize": "sum"}, "normalize"),
        ({"scheme": "ens", "sample_weight": np.full(len(Y), 1e-4)}, "less than one"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        class_weights(Y, **params)


@pytest.mark.parametrize(
    ("params", "scheme"),
    [({}, "ins"), ({"beta": 0.99}, "ens"), ({"power": 2}, "power")],
)
def test_auto_selects_the_scheme_of_the_given_parameter(params, scheme):
    assert class_weights(Y, **params) == class_weights(Y, scheme, **params)
    assert_array_equal(sample_weights(Y, **params), sample_weights(Y, scheme, **params))


def test_ens_defaults_to_beta_0999():
    assert class_weights(Y, "ens") == class_weights(Y, "ens", beta=0.999)


@pytest.mark.filterwarnings("error")
def test_named_scheme_ignores_other_parameters():
    assert class_weights(Y, "isns", power=2, beta=0.9) == class_weights(Y, "isns")


@pytest.mark.parametrize(
    "param_grid", [{"model__C": [1, 2]}, [{"model__C": [1]}, {"scaler": [None]}]]
)
def test_param_grid_is_crossed_with_every_scheme(param_grid):
    actual = list(
        ParameterGrid(scheme_grid(Y, prefix="model__", param_grid=param_grid))
    )
    expected = [
        scheme_params | other_params
        for scheme_params in ParameterGrid(scheme_grid(Y, prefix="model__"))
        for other_params in ParameterGrid(param_grid)
    ]
    assert len(actual) == len(expected)
    assert all(params in actual for params in expected)


def test_param_grid_must_not_override_the_scheme():
    with pytest.raises(ValueError, match="param_grid must not contain"):
        scheme_grid(Y, param_grid={"beta": [0.9]})


@given(COUNTS)
def test_grid_starts_with_the_baseline_and_has_no_duplicates(counts):
    y = np.repeat(range(len(counts)), counts)
    actual = [get_weights(y, **params) for params in ParameterGrid(scheme_grid(y))]
    assert_array_equal(actual[0], 1)
    for first, second in combinations(actual, 2):
        assert not np.allclose(first, second, rtol=1e-3)


def test_grid_betas_span_the_class_counts():
    betas = scheme_grid(Y, prefix="model__")[-1]["model__beta"]
    assert_allclose(1 / (1 - np.array(betas)[[0, -1]]), [500, 5000])


@given(COUNTS, st.sampled_from([0, 0.5, 1, 3, 120]), st.booleans())
def test_repeats_are_floor_or_ceiling_with_every_class(counts, power, is_weighted):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(range(len(counts)), counts))
    user_weights = rng.exponential(size=len(y)) if is_weighted else None
    expected = sample_weights(y, "power", power=power, sample_weight=user_weights)
    rows = repeat_rows(expected, group_rows_by_class(y, expected)[1])
    assert len(rows) == len(y)
    assert set(y[rows]) == set(y)
    errors = np.bincount(rows, minlength=len(y)) - expected / expected.mean()
    # With extreme powers, rounding a class up to 1 row rounds another row down.
    assert np.abs(errors).max() <= (1 if power < 3 else len(counts))
