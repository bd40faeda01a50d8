import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_models import draw_logistic, draw_three_classes
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    brier_score_loss,
    log_loss,
    roc_auc_score,
)

from imbweight import calibration_report


@pytest.mark.parametrize("draw_data", [draw_logistic, draw_three_classes])
def test_true_posterior_is_reported_as_calibrated(draw_data):
    _, y, posterior = draw_data(0, scale=20)
    report = calibration_report(y, posterior)
    assert_allclose(report[["predicted_over_observed", "slope"]], 1, atol=0.04)
    assert_allclose(report["intercept"], 0, atol=0.06)


def test_slope_recovers_known_miscalibration():
    _, y, posterior = draw_logistic(0, scale=20)
    row = calibration_report(y, expit((logit(posterior[:, 1]) + 1) / 0.5)).loc[1]
    assert row["slope"] == pytest.approx(0.5, abs=0.03)


def test_intercept_is_fitted_with_unit_slope():
    _, y, posterior = draw_logistic(0, scale=20)
    log_odds = 0.7 * logit(posterior[:, 1])
    intercept = calibration_report(y, expit(log_odds)).loc[1, "intercept"]
    assert expit(log_odds + intercept).mean() == pytest.approx(y.mean())
    row = calibration_report(y, expit(logit(posterior[:, 1]) + 0.37)).loc[1]
    assert row["intercept_low"] < -0.37 < row["intercept_high"] < -0.3


def test_losses_match_sklearn():
    _, y, posterior = draw_logistic(0)
    risk = posterior[:, 1]
    base_rate = np.full(len(y), y.mean())
    row = calibration_report(y, posterior).loc[1]
    for name, loss in ("log_loss", log_loss), ("brier", brier_score_loss):
        assert row[name] == pytest.approx(loss(y, risk))
        assert row[f"relative_{name}"] == pytest.approx(
            loss(y, risk) / loss(y, base_rate)
        )
    assert row["brier_own_rows"] == pytest.approx(np.mean((1 - risk[y == 1]) ** 2))


def test_integer_weights_match_repeated_rows(rng):
    _, y, posterior = draw_three_classes(0)
    weights = rng.integers(3, size=len(y))
    expected = calibration_report(y.repeat(weights), posterior.repeat(weights, axis=0))
    # The intervals depend on the number of sampled rows, not on the total weight.
    point_estimates = [
        name for name in expected if not name.endswith(("events", "_low", "_high"))
    ]
    assert_allclose(
        calibration_report(y, posterior, sample_weight=weights)[point_estimates],
        expected[point_estimates],
        1e-6,
    )
    assert_allclose(
        *(
            calibration_report(y, posterior, sample_weight=weights * unit)
            for unit in (1, 99)
        ),
        1e-6,
    )


def test_labels_define_column_order_and_absent_classes():
    _, y, posterior = draw_three_classes(0)
    posterior = posterior[y < 2]
    y = np.array(["b", "c", "a"])[y[y < 2]]
    with pytest.raises(ValueError, match="give labels"):
        calibration_report(y, posterior)
    report = calibration_report(y, posterior, labels=["b", "c", "a"])
    assert_allclose(report.loc[["b", "c", "a"], "observed"], [5 / 6, 1 / 6, 0])
    assert_allclose(report["predicted"], posterior.mean(axis=0))
    assert np.isnan(report.loc["a", "slope"])


def test_ambiguous_single_column_requires_labels():
    _, y, posterior = draw_logistic(0)
    y = np.where(y, "bad", "good")
    with pytest.raises(ValueError, match="Give labels"):
        calibration_report(y, posterior[:, 1])
    report = calibration_report(y, posterior[:, 1], labels=["good", "bad"])
    assert_allclose(report["predicted_over_observed"], 1, atol=0.1)


def test_ranking_scores_and_slope_match_sklearn(rng):
    _, y, posterior = draw_logistic(0)
    risk = posterior[:, 1].round(2).clip(0.001)
    weights = rng.random(len(y))
    row = calibration_report(y, risk, sample_weight=weights).loc[1]
    assert row["events"] == y.sum()
    for name, score in (
        ("roc_auc", roc_auc_score),
        ("average_precision", average_precision_score),
    ):
        assert row[name] == pytest.approx(score(y, risk, sample_weight=weights))
    # Large weights make the penalty negligible.
    regression = LogisticRegression(tol=1e-10).fit(
        logit(risk)[:, None], y, 1e10 * weights
    )
    assert row["slope"] == pytest.approx(regression.coef_[0, 0], abs=1e-4)


def test_subgroup_report_matches_report_on_subset():
    X, y, posterior = draw_logistic(0)
    month = pd.Series(
        pd.Period("2024-01") + np.digitize(X[:, 0], [-3, 1]), name="month"
    )
    groups = np.arange(len(y)) // 3
    report = calibration_report(y, posterior, groups=groups, by=month)
    assert report.index.names == ["month", "class"]
    for period in month.unique():
        mask = (month == period).to_numpy()
        expected = calibration_report(
            y[mask], posterior[mask], labels=[0, 1], groups=groups[mask]
        )
        assert_allclose(report.loc[period], expected, 1e-6)
    eventless_row = report.loc[pd.Period("2024-01")].loc[1]
    assert (eventless_row["events"], eventless_row["predicted_over_observed_high"]) == (
        0,
        np.inf,
    )


@pytest.mark.parametrize("is_separable", [False, True])
@pytest.mark.parametrize("groups", [None, np.arange(500) // 2], ids=["rows", "groups"])
def test_intervals_are_wide_with_three_events(is_separable, groups):
    risk = expit(np.linspace(-9, -3, 500))
    y = np.isin(np.arange(500), [497, 498, 499] if is_separable else [300, 440, 480])
    row = calibration_report(y, risk, groups=groups).iloc[1]
    assert row["slope_high"] - row["slope_low"] > 1.5
    assert row["predicted_over_observed_high"] > 10 * row["predicted_over_observed_low"]


@pytest.mark.parametrize("events", [[480], [440, 480], [300, 440, 480]], ids=len)
def test_singleton_groups_match_ungrouped_interval(events):
    risk = expit(np.linspace(-9, -3, 500))
    rows = np.arange(500)
    ungrouped, grouped, two_groups = (
        calibration_report(np.isin(rows, events), risk, groups=groups)
        .filter(like="over_observed")
        .iloc[1]
        for groups in (None, rows, rows // 250)
    )
    assert_allclose(grouped, ungrouped, rtol=0.02)
    # No wider than the exact interval for one event.
    assert two_groups.iloc[2] / two_groups.iloc[0] < 40


@pytest.mark.parametrize(
    "make_container",
    [
        dict,
        pl.DataFrame,
        lambda by: pd.DataFrame(by, index=np.arange(3000)[::-1]),
        lambda by: pd.DataFrame(by).astype("category"),
        lambda by: [pd.Series(values, name=name) for name, values in by.items()],
        lambda by: [pl.Series(name, values) for name, values in by.items()],
    ],
)
def test_by_two_columns_with_missing_values(make_container):
    _, y, posterior = draw_logistic(0, n_rows=3000)
    by = {"site": ["b", None, "a"] * 1000, "year": [2024, 2023] * 1500}
    report = calibration_report(y, posterior, by=make_container(by))
    assert report.index.names == ["site", "year", "class"]
    assert_allclose(report.loc["b", 2024], calibration_report(y[::6], posterior[::6]))
    missing_report = report[report.index.get_level_values("site").isna()]
    assert_allclose(missing_report[:2], calibration_report(y[1::6], posterior[1::6]))


def test_by_one_column_with_missing_or_invalid_values():
    _, y, posterior = draw_logistic(0, n_rows=3000)
    report = calibration_report(y, posterior, by=[1.5, np.nan] * 1500)
    assert report.index.names == ["by", "class"]
    assert_allclose(report[:2], calibration_report(y[1::2], posterior[1::2]))
    with pytest.raises(ValueError, match="by must have a value for each of 3000"):
        calibration_report(y, posterior, by="site")
    with pytest.raises(ValueError, match="by mixes types"):
        calibration_report(y, posterior, by=["a", 1] * 1500)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("risk", [[0, 0, 1, 1], [1, 1, 0, 0], [0.5] * 4, [0] * 4])
def test_extreme_probabilities_are_supported(risk):
    row = calibration_report([0, 0, 1, 1], risk).loc[1]
    assert row["roc_auc"] == roc_auc_score([0, 0, 1, 1], risk)
    assert row["intercept_low"] < row["intercept"] < row["intercept_high"]


def test_proba_columns_are_matched_by_label():
    _, y, posterior = draw_logistic(0)
    report = calibration_report(
        np.where(y, "bad", "good"), pd.DataFrame(posterior, columns=["good", "bad"])
    )
    assert_allclose(report["predicted_over_observed"], 1, atol=0.1)
