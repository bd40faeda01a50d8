"""A naive implementation of the history features, and random logs to apply it to."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from imbweight import EntityHistory

ENTITIES = ["card", ("card", "shop")]
WINDOWS = [3, 20]
LABEL_DELAY = 5


def make_history(**params):
    defaults = {"values": ["amount"], "windows": WINDOWS, "label_delay": LABEL_DELAY}
    return EntityHistory(ENTITIES, time="time", **defaults | params)


def make_log(seed, n_events, n_classes=2, time_span=40):
    """Return an unsorted log with tied times and missing values in every column."""
    rng = np.random.default_rng(seed)

    def mask_randomly(values):
        return pd.Series(values).mask(rng.random(n_events) < 0.1)

    priors = 0.5 ** np.arange(n_classes)
    log = pd.DataFrame(
        {
            "id": np.arange(n_events),
            "time": rng.integers(time_span, size=n_events),
            "card": mask_randomly(rng.integers(4, size=n_events)),
            "shop": mask_randomly(rng.choice(["a", "b"], n_events)),
            "amount": mask_randomly(rng.integers(-2, 9, n_events)),
        }
    )
    y = mask_randomly(rng.choice(n_classes, n_events, p=priors / priors.sum()))
    return log, y


def compute_reference(log, y, rows, label_names):
    """Return the features of `rows`, by a loop over all events for each row.

    `label_names` maps each class to its name in the features; the first name is that
    of the untracked classes.
    """
    events = log.assign(label=[label_names.get(label) for label in y]).to_dict(
        "records"
    )
    names = list(dict.fromkeys(label_names.values()))
    result = []
    for row in rows.to_dict("records"):
        features = {}
        for columns in [["card"], ["card", "shop"]]:
            matches = [e for e in events if all(e[c] == row[c] for c in columns)]
            is_missing = any(pd.isna(row[column]) for column in columns)
            for name, value in _compute_entity_features(matches, row, names).items():
                features["_".join([*columns, name])] = np.nan if is_missing else value
        result.append(features)
    return pd.DataFrame(result, index=rows.index)


def _compute_entity_features(events, row, label_names):
    short, long = WINDOWS

    def select_window(length, delay=0):
        return [e for e in events if delay < row["time"] - e["time"] <= delay + length]

    def compute_ages(events):
        return [row["time"] - event["time"] for event in events]

    def compute_mean(length):
        amounts = [e["amount"] for e in select_window(length) if pd.notna(e["amount"])]
        return sum(amounts) / len(amounts) if amounts else np.nan

    features = {f"count_{length}": len(select_window(length)) for length in WINDOWS}
    ages = compute_ages(select_window(long))
    features["time_since_first"] = max(ages, default=0)
    features["time_since_last"] = min(ages, default=long)
    expected_count = (len(ages) + 1) * short / max([short, *ages])
    ratio = (len(select_window(short)) + 0.5) / (expected_count + 0.5)
    features[f"count_{short}_over_expected"] = ratio
    mean = compute_mean(long)
    features[f"amount_mean_{long}"] = mean
    features[f"amount_over_mean_{long}"] = row["amount"] / (mean or np.nan)
    ratio = compute_mean(short) / (mean or np.nan)
    features[f"amount_mean_{short}_over_mean_{long}"] = ratio

    labeled = [e for e in select_window(long, LABEL_DELAY) if pd.notna(e["label"])]
    for name in label_names:
        ages = compute_ages(e for e in labeled if e["label"] == name)
        features[f"time_since_label_{name}"] = min(ages, default=long + LABEL_DELAY)
    last_time = max((event["time"] for event in labeled), default=None)
    for name in label_names[1:]:
        last_labels = [e["label"] for e in labeled if e["time"] == last_time]
        features[f"last_label_is_{name}"] = float(name in last_labels)
    for name in label_names[1:]:
        for length in WINDOWS:
            labels = [e["label"] for e in select_window(length, LABEL_DELAY)]
            n_labeled = sum(map(pd.notna, labels))
            features[f"label_{name}_rate_{length}"] = labels.count(name) / (
                n_labeled + 2
            )
    return features


def assert_features_equal(actual, expected):
    """Compare the feature columns of two tables, which are named after the card."""
    actual = actual.filter(regex="^card_")
    expected = expected.filter(regex="^card_")
    assert list(actual) == list(expected)
    assert len(actual.columns)
    assert_allclose(actual.to_numpy(float), expected.to_numpy(float), rtol=1e-6)
