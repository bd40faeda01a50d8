"""Calibration against known posteriors, over members, their number, sizes and data.

python benchmarks/calibration.py [--draws 5] [--members default logistic ...]
"""

import argparse
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.calibration import CalibratedClassifierCV
from tables import print_table
from tqdm.auto import tqdm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from calibration_grid import (
    GENERATORS,
    MEMBER_COUNTS,
    MEMBERS,
    MINORITY_COUNTS,
    evaluate_model,
    generate_training_set,
    make_model,
)

CELL_KEYS = ["members", "count", "minority rows", "data"]


def evaluate_cell(members, count, minority_count, data, draw):
    warnings.simplefilter("ignore")  # Some members are constant on small bags.
    X, y, _ = generate_training_set(data, minority_count, draw)
    model = make_model(members, count, draw)
    cell = dict(zip(CELL_KEYS, (members, count, minority_count, data), strict=True))
    result = cell | evaluate_model(model.fit(X, y), data, draw)
    # The peer costs six fits, so it runs on the first draw, and skips the slowest.
    is_slow = minority_count == MINORITY_COUNTS[-1] and (
        count == MEMBER_COUNTS[-1] or members == "k-NN"
    )
    if draw == 0 and members != "stack" and not is_slow:
        # The bagger cannot leave decision values uncalibrated.
        calibration = "oob" if members == "linear SVM" else "none"
        peer = CalibratedClassifierCV(
            model.set_params(calibration=calibration), ensemble=False
        )
        peer_loss = evaluate_model(peer.fit(X, y), data, draw)["log loss"]
        result["over the peer's"] = result["log loss"] / peer_loss
    return result


def count_draws(members, minority_count, draws):
    """Return fewer draws for large data, which is slow and has a low variance."""
    if minority_count < MINORITY_COUNTS[-1]:
        return draws
    return 1 if members == "k-NN" else min(draws, 3)


def summarise_cells(cells, by):
    metrics = pd.DataFrame(
        {
            "Top within 0.8 to 1.25": cells["top"].between(0.8, 1.25),
            "Top within 0.6 to 1.6": cells["top"].between(0.6, 1.6),
            "Mean within 12%": cells["mean"].between(0.88, 1.12),
            "Log loss over the peer's": cells["over the peer's"],
        }
    )
    return metrics.groupby(cells[by], sort=False).mean()


def print_report(results):
    cells = results.groupby(CELL_KEYS, sort=False).median().reset_index()
    is_stack = cells["members"] == "stack"
    print_table(
        "The default stack",
        cells[is_stack].set_index("data").drop(columns=CELL_KEYS[:2]),
        2,
    )
    cells = cells[~is_stack]
    large_cells = cells[cells["minority rows"] >= 200]
    print_table("By minority rows", summarise_cells(cells, "minority rows"))
    for name in "members", "count", "data":
        print_table(
            f"200 minority rows or more, by {name}", summarise_cells(large_cells, name)
        )
    worst = np.log(large_cells["top"]).abs().nlargest(10).index
    print_table(
        "The worst of those cells", large_cells.loc[worst].set_index("members"), 2
    )
    smooth = cells.query("data == 'smooth' and count == 100")
    print_table("100 members, smooth data", smooth.set_index("members"), 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--members", nargs="+", default=[*MEMBERS, "stack"])
    parser.add_argument("--save", help="a CSV file for the result of every fit")
    args = parser.parse_args()
    jobs = [
        (members, count, minority_count, data, draw)
        for members, minority_count, data in product(
            args.members, MINORITY_COUNTS, GENERATORS
        )
        for draw in range(count_draws(members, minority_count, args.draws))
        # The default stack chooses its own numbers of members.
        for count in (MEMBER_COUNTS[-1:] if members == "stack" else MEMBER_COUNTS)
    ]
    results = Parallel(-1, return_as="generator")(
        delayed(evaluate_cell)(*job) for job in jobs
    )
    results = pd.DataFrame(tqdm(results, total=len(jobs)))
    if args.save:
        results.to_csv(args.save, index=False)
    print_report(results)
