"""Score predictions, and print results as the Markdown tables of the manual."""

import numpy as np
from sklearn.metrics import average_precision_score, log_loss


def compute_relative_log_loss(y, train, test, proba):
    """Return the log loss over that of predicting the training rows' class prior."""
    prior = np.bincount(y[train]) / len(train)
    labels = np.arange(len(prior))
    baseline = log_loss(y[test], np.tile(prior, (len(test), 1)), labels=labels)
    return log_loss(y[test], proba, labels=labels) / baseline


def compute_scores(y, train, test, proba):
    """Return the smallest class's average precision, and the relative log loss."""
    minority = np.bincount(y).argmin()
    return {
        "precision": average_precision_score(y[test] == minority, proba[:, minority]),
        "loss": compute_relative_log_loss(y, train, test, proba),
    }


def print_table(title, frame, digits=3):
    def format_cell(value):
        if value != value:
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    rows = [["", *frame.columns], ["---"] * (frame.shape[1] + 1), *frame.itertuples()]
    print(title, end="\n\n")
    for row in rows:
        print("|", " | ".join(map(format_cell, row)), "|")
    print(flush=True)
