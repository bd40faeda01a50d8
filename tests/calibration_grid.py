"""Members, and data with known posteriors; benchmarks/calibration.py runs the grid."""

from functools import lru_cache

import numpy as np
from known_models import draw_mixture
from scipy import sparse
from scipy.special import expit, xlogy
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import imbweight as iw

MEMBER_COUNTS = 5, 7, 10, 20, 100
MINORITY_COUNTS = 30, 200, 2000
PREVALENCE = 0.02
TEST_ROW_COUNT = 10_000


class NaiveBayes(GaussianNB):
    """Gaussian on dense rows, and Bernoulli on sparse ones."""

    def fit(self, X, y):
        self.model_ = (BernoulliNB() if sparse.issparse(X) else GaussianNB()).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


# The ensembles among them are small, so that the whole grid can be run.
MEMBERS = {
    "default": None,
    "logistic": LogisticRegression(),
    "forest": RandomForestClassifier(5),
    "XGBoost": XGBClassifier(n_estimators=10, max_depth=4, max_bin=32, n_jobs=1),
    "k-NN": KNeighborsClassifier(),
    "naive Bayes": NaiveBayes(),
    "AdaBoost": AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=1, max_features="sqrt"), n_estimators=10
    ),
    "linear SVM": LinearSVC(),
}


def generate_smooth(n_rows, rng, n_features=5):
    X = rng.normal(size=(n_rows, n_features))
    risk = expit(0.87 * X[:, :3].sum(axis=1) - 4.9)
    return X, (rng.random(n_rows) < risk).astype(int), np.c_[1 - risk, risk]


def make_cluster_generator(centres, standard_deviations, cluster_weights, labels):
    def generate_clusters(n_rows, rng):
        sizes = np.round(np.multiply(cluster_weights, n_rows)).astype(int)
        return draw_mixture(centres, standard_deviations, sizes, labels, rng)

    return generate_clusters


def generate_text(n_rows, rng, n_words=1000, length=20):
    """Positive documents use sixty mid-frequency words four times as often."""
    negative_frequencies = 1 / np.arange(1, n_words + 1)
    is_informative = np.abs(np.arange(n_words) - 70) < 30
    positive_frequencies = negative_frequencies * np.where(is_informative, 4, 1)
    negative_frequencies /= negative_frequencies.sum()
    positive_frequencies /= positive_frequencies.sum()
    y = (rng.random(n_rows) < PREVALENCE).astype(int)
    words = rng.choice(n_words, (n_rows, length), p=negative_frequencies)
    words[y == 1] = rng.choice(n_words, (y.sum(), length), p=positive_frequencies)
    cells = (
        np.repeat(np.arange(n_rows, dtype=np.int32), length),
        words.ravel().astype(np.int32),
    )
    counts = sparse.csr_array((np.ones(words.size), cells), (n_rows, n_words))
    log_ratios = np.log(positive_frequencies / negative_frequencies)
    risk = expit(counts @ log_ratios + np.log(PREVALENCE / (1 - PREVALENCE)))
    return normalize(counts), y, np.c_[1 - risk, risk]


GENERATORS = {
    "smooth": generate_smooth,
    "clustered": make_cluster_generator(
        [(1, 1), (-1, 1), (-1, -1), (1, -1), (1.8, -1.8), (0.3, -2)],
        [1, 1, 1, 0.6, 0.4, 0.4],
        [0.28, 0.28, 0.28, 0.14, 0.012, 0.008],
        [0, 0, 0, 0, 1, 1],
    ),
    "separable": make_cluster_generator(
        [(0, 0, 0), (12, 0, 0)], [1, 1], [0.98, 0.02], [0, 1]
    ),
    "wide and noisy": lambda n_rows, rng: generate_smooth(n_rows, rng, n_features=100),
    "sparse text": generate_text,
    "three classes": make_cluster_generator(
        [(-1, 0), (1, 1), (1, -1), (0, -1.5)],
        [1, 1, 0.8, 0.5],
        [0.44, 0.44, 0.1, 0.02],
        [0, 0, 1, 2],
    ),
}


@lru_cache(4)
def generate_training_set(data, minority_count, seed):
    """Return X, y and the posterior, with `minority_count` rows of the last class."""
    rng = np.random.default_rng([seed, minority_count])
    X, y, truth = GENERATORS[data](round(2 * minority_count / PREVALENCE) + 5000, rng)
    # Fix the class sizes at their expectations, to remove the prior's sampling error.
    sizes = np.round(minority_count * truth.mean(axis=0) / truth[:, -1].mean()).astype(
        int
    )
    indices = np.sort(
        np.concatenate([np.flatnonzero(y == k)[:n] for k, n in enumerate(sizes)])
    )
    return X[indices], y[indices], truth[indices]


def make_model(members, n_members, seed):
    if members == "stack":
        return iw.StackedUnderBaggingClassifier(random_state=seed)
    return iw.UnderBaggingCalibratedClassifier(
        MEMBERS[members], n_members, random_state=seed
    )


def evaluate_model(model, data, seed):
    """Return predicted over true risk, overall and in the top 1%, and the log loss."""
    X, _, truth = GENERATORS[data](TEST_ROW_COUNT, np.random.default_rng([seed, 0, 1]))
    return compare_with_posterior(model.predict_proba(X), truth)


def compare_with_posterior(proba, truth):
    risk = proba[:, -1]
    true_risk = truth[:, -1]
    top = np.argsort(-risk, kind="stable")[: len(risk) // 100]
    return {
        "mean": risk.mean() / true_risk.mean(),
        "top": risk[top].mean() / true_risk[top].mean(),
        "log loss": -xlogy(truth, np.maximum(proba, 1e-15)).sum(axis=1).mean(),
    }
