import io
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import study
from study.analysis.figures.catalogue import save_figures
from study.analysis.measures.summary import open_source
from study.cli import main
from study.counts.studies.figure import estimates_by_mean
from study.movement.studies.figure import state_rmse_boxes

HOSTILE = ["<script>alert(1)</script>", "=1+1", r"$\nosuch$", "a level whose name goes on and on and on and on"]
DESIGNS = {
    "none": {"a": [1.0]},
    "text": {"<b>": HOSTILE},
    "many": {"x": np.linspace(1, 100, 200).tolist()},
    "five": {"alpha": [1, 2, 3], "beta": [0.1, 0.2], "gamma": ["low", "high"], "d": [1, 2], "e": [True, False]},
}


def drawn_texts(figure, monkeypatch):
    """Each text that is really drawn, with its box."""
    texts, draw = {}, Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            texts[text] = text.get_window_extent(renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        FigureCanvasAgg(figure).draw()
    return [(text.get_text(), box.padded(-1)) for text, box in texts.items()]


def assert_legible(figure, monkeypatch):
    texts = drawn_texts(figure, monkeypatch)
    assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for (a, first), (b, second) in itertools.combinations(texts, 2) if first.overlaps(second)] == []
    assert any("did not converge" in " ".join(text.split()) for text, _ in texts)


@pytest.mark.parametrize("design", DESIGNS)
def test_no_text_overlaps_or_is_cut_off(make_store, monkeypatch, design):
    store = make_store(DESIGNS[design], finished=lambda cell, method: cell % 7 != 3, unconverged=1)
    kinds = ["bias", "precision", "coverage", "lollipop", "zip"]
    for kind in kinds if design == "none" else [*kinds, "nested_loop"]:
        assert_legible(study.plot(store, kind), monkeypatch)


def test_bias_within_monte_carlo_error_is_grey_and_the_rest_diverges(make_store):
    def draw(random, levels, method, n):
        return 0.0, levels["bias"] + np.resize([-1.0, 1.0], n), 1.0

    figure = study.plot(make_store({"bias": [-2.0, 0.2, 2.0]}, ["only"], draw=draw), "bias", x=False)
    (red, _, blue, _), grey, (red_above, _, blue_above, _) = figure.axes[0].collections[1].get_facecolor()
    assert blue > red and red_above > blue_above
    assert np.ptp(grey[:3]) < 0.03


def test_a_run_leaves_grids_and_own_figures_even_if_one_breaks(make_store):
    def mine(store):
        return Figure()

    def broken(store):
        return store.no_such_thing

    store = make_store(DESIGNS["text"], quantities=["../a", "A"])
    with pytest.raises(study.StudyError, match=r"'broken'.*AttributeError.*test_figures.py, line \d+"):
        save_figures(open_source(store), [broken, mine, lambda store: None])
    assert {path.name for path in store.figure_folder.glob("[!.]*")} == {
        *(f"{kind}-{name}.png" for kind in ("bias", "precision") for name in ("a-1", "A-2")),
        *(f"mine.{kind}" for kind in ("png", "pdf", "svg")),
    }


def test_calibration_gets_rank_plots(make_store, monkeypatch, tmp_path):
    def draw(random, levels, method, n):
        return 0.5, random.random(n) ** (3 if method == "biased" else 1), np.nan

    store = make_store({"a": [1, 2, 3]}, replicates=100, draw=draw, config={"mode": "calibration"})
    assert [path.name for path in save_figures(open_source(store))] == ["ranks-mu.png"]
    assert_legible(study.plot(store, "ranks"), monkeypatch)
    assert "3 of 6 tests of uniformity fail" in study.report(store, tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("centre", "mean"), [("mean", 100), ("median", 100 * np.sqrt(1.09))])
@pytest.mark.parametrize(("means", "replicates"), [(np.linspace(1, 100, 200).tolist(), 1), ([1.0, 10.0, 100.0], 300)])
def test_estimates_by_mean_shows_the_analytic_curve(make_store, monkeypatch, centre, mean, means, replicates):
    factors = {"mean_events": means, "expected_cv": [0.3], "r2": [0.5], "centre": [centre], "refractory": [0.0]}
    store = make_store(factors, ["lm", "mem"], ["r2"], replicates, lambda random, *_: (0.5, random.random(_[-1]), 0.1))
    figure = estimates_by_mean(store)
    assert len(figure.axes) == 2
    assert figure.axes[0].lines[0].get_ydata()[-1] == pytest.approx(0.5 * mean * 0.09 / (mean * 0.09 + 1))
    assert_legible(figure, monkeypatch)


def test_state_rmse_boxes_span_the_tracks(make_store, monkeypatch):
    def draw(random, levels, method, n):
        return np.nan, np.linspace(0.2, 0.4, 11)[:, None], np.nan

    factors = {"delta_gamma": [0.55, 0.85], "error": ["argos", "none"]}
    figure = state_rmse_boxes(make_store(factors, ["joint", "separate"], ["state_rmse"], 1, draw))
    assert [axes.get_title() for axes in figure.axes] == ["No error", "Argos error"]
    assert figure.axes[0].dataLim.intervaly == pytest.approx([0.2, 0.4])
    assert_legible(figure, monkeypatch)


def test_the_report_is_self_contained_and_keeps_text_as_text(make_store, tmp_path):
    store = make_store(DESIGNS["text"], finished=lambda cell, method: cell > 0, config={"description": "<i>mine"})
    save_figures(open_source(store), [lambda store: Figure()])
    out, folder = tmp_path / "report.html", tmp_path / "figures"
    assert main(["report", str(store.path), "--out", str(out), "--figures", str(folder), "--formats", "svg"]) == 0
    page = out.read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert not {"script", "i", "link"} & set(re.findall(r"<(\w+)", page))
    assert {target[:5] for target in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:", "#sect"}
    assert "80 of 320 fits (25%) are missing" in page
    assert page.count("<img") == len(list(folder.glob("*.svg"))) == 8


def test_a_store_without_any_fit_and_a_bare_table_still_report(make_store, tmp_path):
    empty = make_store({"a": [1, 2]}, finished=lambda cell, method: False)
    assert save_figures(open_source(empty)) == []
    assert study.table(empty).empty
    assert "160 of 160 fits" in study.report(empty, tmp_path / "empty.html").read_text()
    bare = make_store({"a": [1]}).estimates()[["estimate"]]
    assert "no true value for estimate" in study.report(bare, tmp_path / "bare.html").read_text()
    with pytest.raises(study.InputError, match="Bias needs a true value"):
        study.plot(bare, "bias")


def test_figures_save_outside_our_style(make_store):
    buffer = io.BytesIO()
    study.plot(make_store(DESIGNS["text"]), "bias").savefig(buffer, format="pdf")
    assert buffer.getvalue().startswith(b"%PDF")


def test_analysis_loads_no_more_than_it_needs():
    script = (
        "import sys, study.analysis.measures.summary; assert 'matplotlib' not in sys.modules;"
        "import study.analysis.report.study_page;"
        "assert not {'jax', 'dask', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
