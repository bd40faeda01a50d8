import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from known_models import draw_logistic
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

from imbweight import DecisionCurveDisplay, ReliabilityDisplay, TradeoffDisplay

parametrize_displays = pytest.mark.parametrize(
    "display_class", [ReliabilityDisplay, TradeoffDisplay, DecisionCurveDisplay]
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("decimals", [1, 2, 15])
def test_bins_have_min_events_and_do_not_split_ties(decimals):
    _, y, truth = draw_logistic(0)
    risk = truth[:, 1].round(decimals)
    display = ReliabilityDisplay.from_predictions(y, risk, n_bins=50, min_events=30)
    assert display.n_events.min() >= 30
    assert (display.n_events.sum(), display.n_rows.sum()) == (y.sum(), len(y))
    bin_ends = np.cumsum(display.n_rows)[:-1]
    assert np.all(np.sort(risk)[bin_ends - 1] < np.sort(risk)[bin_ends])


def test_true_probabilities_lie_within_the_intervals():
    _, y, truth = draw_logistic(0, scale=5)
    display = ReliabilityDisplay.from_predictions(y, truth, n_bins=40)
    low, high = display.interval_
    assert_allclose(
        low,
        beta.ppf(0.025, display.n_events, display.n_rows - display.n_events + 1),
        1e-6,
    )
    assert np.mean((low < display.prob_pred) & (display.prob_pred < high)) >= 0.9
    assert display.ax_.get_xscale() == display.ax_.get_yscale() == "log"


def test_tradeoff_metrics_match_sklearn(rng):
    _, y, truth = draw_logistic(0, n_rows=1000)
    risk = truth[:, 1].round(2)
    weights = rng.random(1000)
    costs = np.array([[0.1, 1], [20, 2]])
    display = TradeoffDisplay.from_predictions(
        y, risk, sample_weight=weights, costs=costs
    )
    for i, threshold in enumerate(display.thresholds):
        flagged = (risk >= threshold).astype(int)
        assert_allclose(
            [
                display.recall[i],
                display.precision[i],
                display.alert_rate[i],
                display.cost[i],
            ],
            [
                recall_score(y, flagged, sample_weight=weights),
                precision_score(y, flagged, sample_weight=weights),
                np.average(flagged, weights=weights),
                np.average(costs[y, flagged], weights=weights),
            ],
        )
    assert len(display.lines_) == 4


@parametrize_displays
def test_overlaid_models_have_literal_labels_and_distinct_colours(display_class, data):
    X = data[0]
    y = np.where(data[1], "$5_$", "ok")
    model = LogisticRegression().fit(X, y)
    first = display_class.from_estimator(model, X, y, name="_rare")
    second = display_class.from_predictions(
        y, model.predict_proba(X), name="$5_x$", ax=first.ax_
    )
    second.figure_.canvas.draw()
    legend = second.ax_.get_legend()
    assert [text.get_text() for text in legend.get_texts()[:2]] == ["_rare", "$5_x$"]
    assert not any(text.get_parse_math() for text in legend.get_texts())
    assert len({line.get_color() for line in legend.get_lines()[:2]}) == 2
    assert "$5_$" in second.ax_.get_xlabel()
    one, other = (getattr(d, "line_", None) or d.lines_[0] for d in (first, second))
    assert_array_equal(one.get_xydata(), other.get_xydata())


@parametrize_displays
def test_one_dimensional_scores_with_string_labels_require_pos_label(
    display_class, data
):
    X, y = data
    with pytest.raises(ValueError, match="pos_label"):
        display_class.from_predictions(
            np.where(y, "bad", "good"), np.abs(np.tanh(X[:, 0]))
        )


def test_sample_weight_corrects_undersampling(rng):
    _, y, truth = draw_logistic(0, scale=10)
    is_sampled = (y == 1) | (rng.random(len(y)) < 0.1)
    display = ReliabilityDisplay.from_predictions(
        y[is_sampled],
        truth[is_sampled],
        sample_weight=np.where(y[is_sampled], 1, 10),
        n_bins=40,
    )
    low, high = display.interval_
    assert np.mean((low < display.prob_pred) & (display.prob_pred < high)) >= 0.85
    assert np.median(high / low) < 2


def test_axis_limits_contain_the_interval_of_a_single_bin():
    display = ReliabilityDisplay.from_predictions(
        np.arange(500) < 3, np.full(500, 0.006)
    )
    (low,), (high,) = display.interval_
    for start, end in display.ax_.get_xlim(), display.ax_.get_ylim():
        assert low / 3 < start <= low < high <= end < 3 * high


def test_tradeoff_with_row_costs_and_negative_costs(data, rng):
    X = pd.DataFrame({"x": data[0][:, 0], "amount": rng.exponential(30, 1500)})
    y = data[1]
    model = LogisticRegression().fit(X, y)
    display = TradeoffDisplay.from_estimator(model, X, y, costs={1: "amount", 0: 2})
    flagged = model.predict_proba(X)[:, 1] >= display.thresholds[200]
    row_costs = np.where(y, X["amount"] * ~flagged, 2 * flagged)
    assert display.cost[200] == pytest.approx(row_costs.mean())
    gains, regrets = (
        TradeoffDisplay.from_estimator(model, X, y, costs=costs).lines_[3].get_ydata()
        for costs in ([[0, 1], [0, -9]], {1: 9})
    )
    assert_allclose(gains, regrets)


def test_net_benefit_matches_its_definition(rng):
    _, y, truth = draw_logistic(0, n_rows=2000)
    risk = truth[:, 1].round(2)
    weights = rng.random(2000)
    thresholds = [0, 0.05, 0.2, 0.99]
    display = DecisionCurveDisplay.from_predictions(
        y, risk, sample_weight=weights, thresholds=thresholds
    )
    expected = [
        np.average((risk >= t) * np.where(y, 1, -t / (1 - t)), weights=weights)
        for t in thresholds
    ]
    assert_allclose(display.net_benefit, expected, atol=1e-12)
    treat_all = [
        np.average(np.where(y, 1, -t / (1 - t)), weights=weights) for t in thresholds
    ]
    assert_allclose(display.ax_.lines[0].get_ydata(), treat_all)


@parametrize_displays
def test_grouped_duplicates_do_not_change_the_display(display_class, data):
    X, y = data
    model = LogisticRegression().fit(X, y)
    rows = np.arange(len(y)).repeat(4)
    options = {"n_bins": 1} if display_class is ReliabilityDisplay else {}
    original = display_class.from_estimator(model, X, y, **options)
    duplicated = display_class.from_estimator(
        model, X[rows], y[rows], groups=rows, **options
    )
    for name in {"interval_", "net_benefit", "recall"} & vars(original).keys():
        assert_allclose(
            getattr(duplicated, name), getattr(original, name), 0.001, 1e-12
        )


@pytest.mark.parametrize("thresholds", [[], [-0.1], [0.5, 1]])
def test_thresholds_outside_the_unit_interval_raise(thresholds):
    with pytest.raises(ValueError, match=r"thresholds must be .* in \[0, 1\); got"):
        DecisionCurveDisplay.from_predictions(
            [0, 0, 1], [0, 0, 1], thresholds=thresholds
        )
