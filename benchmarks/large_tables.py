"""Sample, fit and score Parquet files that are too large to load.

python benchmarks/large_tables.py data_directory [section ...]

The first run writes 50 files of a million rows, 2 GB in total, to data_directory.
The sections are resources, accuracy and cardinality.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import special
from sklearn.metrics import log_loss
from tables import print_table

import imbweight as iw

FILE_ROWS = 1_000_000


def make_partition(index):
    """Return 20 columns of mixed types, and a label that is 1 in 0.1% of the rows."""
    rng = np.random.default_rng(index)
    real = rng.standard_normal((12, FILE_ROWS), dtype=np.float32).round(3)
    counts = rng.poisson(3, (3, FILE_ROWS)).astype(np.int32)
    codes = {n: rng.integers(n, size=FILE_ROWS) for n in (3, 40, 5000)}
    seconds = index * 86_400 + rng.integers(86_400, size=FILE_ROWS)
    risk = special.expit(
        real[0]
        + real[1] * (real[2] > 0)
        + (codes[40] % 8 == 0)
        + 0.2 * counts[0]
        - 8.62
    )
    return pl.DataFrame(
        {f"real_{k}": values for k, values in enumerate(real)}
        | {f"count_{k}": values for k, values in enumerate(counts)}
        | {
            f"text_{n}": "level " + pl.Series(values).cast(str)
            for n, values in codes.items()
        }
        | {
            "flag": rng.random(FILE_ROWS) < 0.3,
            "at": np.datetime64("2024-01-01", "ms") + seconds * 1000,
            "label": (rng.random(FILE_ROWS) < risk).astype(np.int8),
        }
    )


def scan_files(engine, files):
    if engine == "polars":
        return pl.scan_parquet(files)
    import dask.dataframe as dd

    return dd.read_parquet(files)


def make_bagger():
    return iw.UnderBaggingCalibratedClassifier(n_jobs=-1, random_state=0)


def time_call(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def time_full_read(engine, files):
    table = scan_files(engine, files)
    if engine == "polars":
        # An aggregate could be answered from the Parquet statistics without a read.
        _, seconds = time_call(
            lambda: sum(map(len, table.collect_batches(engine="streaming")))
        )
    else:
        _, seconds = time_call(
            table.map_partitions(lambda rows: rows[:1].copy()).compute
        )
    return seconds


def sample_and_fit(engine, files):
    table = scan_files(engine, files)
    sample, sample_seconds = time_call(
        lambda: iw.sample_table(table, "label", random_state=0)
    )
    _, fit_seconds = time_call(lambda: make_bagger().fit(**sample))
    # Linux only. getrusage would report the parent process's peak too.
    status = Path("/proc/self/status").read_text()
    peak_gb = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return {"Sample (s)": sample_seconds, "Fit (s)": fit_seconds, "Peak (GB)": peak_gb}


def run_in_subprocess(function, *args):
    """Call a function in a new process, to isolate its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure_resources(files):
    table = {
        f"{engine}, {n} million rows": {
            "Read once (s)": run_in_subprocess(time_full_read, engine, files[:n])
        }
        | run_in_subprocess(sample_and_fit, engine, files[:n])
        for engine in ("polars", "Dask")
        for n in (5, 50)
    }
    print_table("Time and memory", pd.DataFrame(table).T, 2)


def measure_accuracy(files):
    """Fit on 5 million rows and on their sample, and evaluate on 5 million others."""
    table = pl.scan_parquet(files[:5])
    test_table = pl.scan_parquet(files[5:10])
    frame = table.collect()
    y_test = test_table.select("label").collect().to_series()
    sample = iw.sample_table(table, "label", random_state=0)
    threshold_model = iw.TargetThresholdClassifier(
        make_bagger(), metric="alert_rate", target=0.005
    )
    models = {
        "Whole table": make_bagger().fit(frame.drop("label"), frame["label"]),
        "Sample": threshold_model.fit(**sample),
    }
    results = {}
    for name, model in models.items():
        scores, seconds = time_call(iw.predict_table(model, test_table).collect)
        results[name] = {
            "Log loss": log_loss(y_test, scores["proba_1"]),
            "Mean risk": scores["proba_1"].mean(),
            "Seconds to score": seconds,
        }
    print_table("On new rows", pd.DataFrame(results).T, 6)
    alert_rate = (
        iw.predict_table(threshold_model, table)
        .select("decision")
        .mean()
        .collect()
        .item()
    )
    print(f"A budget of 0.5% flags {alert_rate:.3%} of the whole table.\n")


def measure_cardinality(_):
    """Fit in memory, with a string column of 100,000 categories."""
    rng = np.random.default_rng(0)
    names = np.array([f"merchant {index}" for index in range(100_000)], dtype=object)
    level = rng.integers(100_000, size=5_000_000)
    X = rng.normal(size=(5_000_000, 5))
    table = pd.DataFrame(X).add_prefix("x").assign(merchant=names[level])
    y = rng.random(len(X)) < special.expit(X[:, 0] + (level % 10 == 0) - 7.5)
    iw.warm_up()
    results = {}
    for n in 500_000, 5_000_000:
        model, seconds = time_call(lambda n=n: make_bagger().fit(table[:n], y[:n]))
        predict_seconds = time_call(
            lambda n=n, model=model: model.predict_proba(table[:n])
        )[1]
        results[f"{n:,} rows"] = {"Fit (s)": seconds, "Predict (s)": predict_seconds}
    print_table("100,000 categories", pd.DataFrame(results).T, 2)


if __name__ == "__main__":
    data_directory = Path(sys.argv[1])
    data_directory.mkdir(exist_ok=True)
    files = [str(data_directory / f"{index:02}.parquet") for index in range(50)]
    for index, path in enumerate(files):
        if not Path(path).exists():
            make_partition(index).write_parquet(path, row_group_size=125_000)
    sections = {
        "resources": measure_resources,
        "accuracy": measure_accuracy,
        "cardinality": measure_cardinality,
    }
    for name in sys.argv[2:] or sections:
        sections[name](files)
