"""The manual's code runs, and its links resolve."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import imbweight

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCKS = {
    name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for name, page in PAGES.items()
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def run_example(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))


# The model review has a separate test.
@pytest.mark.parametrize(
    "page", [name for name in BLOCKS if BLOCKS[name] and name != "model-review.md"]
)
def test_code_blocks_run(page):
    code = "\n".join(BLOCKS[page])
    for module_name in "catboost", "imblearn", "onnxruntime":
        if module_name in code or (module_name == "onnxruntime" and "to_onnx(" in code):
            pytest.importorskip(module_name)
    names = {}
    exec(code, names)
    assert names.keys() & {"iw", *imbweight.__all__}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(
                r"^#+ (.*?)\??$", target.read_text("utf-8"), re.MULTILINE
            )
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_model_review_conclusions_hold():
    namespace = {}
    exec("\n".join(BLOCKS["model-review.md"]), namespace)
    challenger = namespace["result"].summary(baseline="stack").loc["linear"].iloc[0]
    assert challenger["difference_low"] < 0 < challenger["difference_high"]
    march = imbweight.drift_report(
        namespace["model"], namespace["X"][namespace["later"]]
    )
    assert not march["drifted"].any()
    assert namespace["faulty"].query("drifted").index.tolist() == ["annual_income"]


def test_quickstart_is_calibrated():
    namespace = run_example("quickstart")
    assert namespace["is_same"]
    assert namespace["risk"].mean() == pytest.approx(
        namespace["y_test"].mean(), rel=0.15
    )


def test_decisions_example_estimates_prevalence():
    namespace = run_example("decisions")
    assert namespace["estimated_prior"][0] == pytest.approx(
        namespace["actual_prevalence"], rel=0.25
    )


@pytest.mark.parametrize(
    ("name", "size", "figures"),
    [
        pytest.param(
            "displays",
            {"rows": 5000},
            {"reliability", "tradeoff"},
            marks=pytest.mark.requires("imblearn"),
        ),
        ("boundary_study", {"bags": 3, "trees": 3, "step": 0.5}, {"boundary_study"}),
        (
            "weighting_study",
            {"rows": 500, "trees": 3, "rounds": 3, "powers": [0.5], "n_jobs": 1},
            {"weighting_study"},
        ),
    ],
)
def test_examples_save_their_figures(name, size, figures, tmp_path, capsys):
    run_example(name)["main"](**size)
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    assert "failed" not in capsys.readouterr().out
