"""Containers are inspected only in `_data`, and each column is inferred only once."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import make_bagger

import imbweight as iw
from imbweight._parsing import schema

PACKAGE_DIRECTORY = Path(iw.__file__).parent
CONTAINER_CHECK = re.compile(
    r"\bissparse\b|\bnw\.dependencies\b|\bpass_through=True"
    r'|\bhasattr\([^,]+, "(iloc|loc|columns|to_frame|tocsr|toarray)"'
    r"|\bisinstance\([^,]+,[^)]*\b(ndarray|DataFrame|LazyFrame|Series)\b"
)


def test_no_container_check_outside_data_package():
    matches = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}: {match[0]}"
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.parent.name != "_data"
        for match in CONTAINER_CHECK.finditer(path.read_text("utf-8"))
    ]
    assert matches == []


MODELS = {
    "bagger": make_bagger(),
    "stack": iw.StackedUnderBaggingClassifier(
        [("a", make_bagger()), ("b", make_bagger())]
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("n_duplicates", [1, 2])
def test_fit_infers_each_column_once(model, n_duplicates, rng, monkeypatch):
    days = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=600), "D")
    X = pd.DataFrame(
        {
            "day": days.strftime("%d/%m/%Y"),
            "price": [f"${value:,.2f}" for value in rng.lognormal(6, 1, 600)],
            "shop": rng.choice(["web", "store"], 600),
            "score": rng.normal(size=600),
        }
    )
    y = X["score"] + rng.normal(size=600) > 1.5
    call_counts = Counter()
    infer_format = schema._infer_format

    def count_calls(values, name, *arguments):
        call_counts[name] += 1
        return infer_format(values, name, *arguments)

    monkeypatch.setattr(schema, "_infer_format", count_calls)
    rows = np.repeat(np.arange(600), n_duplicates)
    model.fit(X.iloc[rows], y.iloc[rows])
    assert call_counts == {"day": 1, "price": 1, "shop": 1}
