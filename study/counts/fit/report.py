"""The page about a fit of a user's counts."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ...analysis.report.display import rounded
from ...analysis.report.page import Page
from ...engines.diagnostics import REAL_DATA
from ...io.numbers import significant
from ...mixed.variance import SCALES
from . import figures
from .checks import SURPRISING
from .result import CountFindings, with_interval

_SHARES = {
    "repeatability": "Repeatability",
    "adjusted_repeatability": "Adjusted repeatability",
    "r2": "R²",
    "conditional_r2": "Conditional R²",
}
_ON_SCALES = {
    "log": "The expected scale is that of the true rates, and compares across studies. The latent scale is their logs. "
    "The observed scale adds the stochastic error of an observation of mean length.",
    "logit": "The link scale is that of logits, with π²/3 for the stochastic error of one trial; the latent scale "
    "leaves that out. The expected scale is that of the true chances, and the observed one that of the shares seen.",
    "identity": "Every scale is the same for a Gaussian response.",
}
_OTHERS = {
    "biological_share": "Share of the variance that is biological",
    "expected_cv": "Expected CV: how much true rates vary",
    "cv_b": "CV_B: the SD of log rates among",
    "group_variance": "Variance of the linear predictor among",
    "group_sd": "SD of the intercept among",
    "slope_sd": "SD of the random slope",
    "correlation": "Correlation of",
    "sigma": "SD of the linear predictor among observations",
    "zero_probability": "Chance of an extra zero",
    "expected_mean": "Mean response of an observation",
    "dispersion": "Dispersion",
    "power": "Tweedie power",
    "shape": "Gamma shape",
    "refractory": "Refractory period, as a share of the mean interval",
    "refractory_period": "Refractory period",
    "outcome_residual_sd": "Residual SD of the outcome",
}


def write_report(fit: CountFindings, path: Path) -> Path:
    data = fit.data
    page = Page(f"{data.family.title}: {data.formula.response}", data.formula.text)
    numbers = {"rows fitted": len(data.response), "mean response": significant(data.response.mean(), 3)}
    for share in fit.quantity("biological_share")["estimate"].dropna():
        numbers["of the variance is biological"] = f"{share:.0%}"
    for cv in fit.quantity("expected_cv")["estimate"].dropna():
        numbers["expected CV"] = significant(cv, 2)
    page.headline(numbers)
    if fit.verdict:
        page.notice(fit.verdict, "info")
    for note in fit.notes:
        page.notice(note)
    page.text(f"{fit.description} {'' if fit.likelihood else 'Estimates are medians. '}Brackets hold 95% intervals.")
    if len(fit.quantity("coefficient_naive")):
        page.text(
            "'Naive' is a Gaussian mixed model of the response divided by its exposure, which takes stochastic error "
            "for biological variation. Its coefficients are in the response's own unit, per unit exposure."
        )
    if data.outcome:
        page.section("The count as a predictor")
        page.text(f"In {data.outcome.formula.text}, {data.formula.response} is the true rate per unit exposure.")
        page.table(_beside_naive(fit, "outcome_coefficient", "Coefficient"))
        caption = "Stochastic error spreads the observed rates, which flattens the naive line."
        page.figure(figures.outcome_figure(fit, data.outcome), caption)
    page.section("Coefficients")
    page.table(_beside_naive(fit, "coefficient", f"{data.family.link.name.capitalize()} link"))
    if data.zero:
        page.table(_beside_naive(fit, "zero_coefficient", "Logit link"), "The chance of an extra zero")
    page.figure(figures.effects_figure(fit))
    if len(shares := _shares(fit)):
        page.section("Repeatability and R²")
        page.text(f"{_ON_SCALES[data.family.link.name]} An adjusted repeatability leaves out the covariates' variance.")
        page.table(_shares_table(shares))
        page.figure(figures.shares_figure(shares[~shares["label"].str.startswith("Adjusted")]))
        page.figure(figures.along_figure(fit))
    page.section("Variation")
    page.table(_variation(fit))
    page.section("Checks")
    page.text(f"Where p is below {SURPRISING}, the model does not reproduce that feature of the data.")
    page.table(_rounded(fit.checks))
    page.figure(figures.checks_figure(fit))
    _add_fitting(page, fit)
    return page.write(path)


def _add_fitting(page: Page, fit: CountFindings) -> None:
    page.section("Convergence and settings")
    facts = {
        "Converged": "yes" if fit.converged else "no",
        "Levels": ", ".join(f"{group.name} {len(group.labels):,}" for group in fit.data.groups) or "none",
    }
    if fit.posterior is None:
        page.facts(facts | {"Log likelihood": f"{fit.log_likelihood:.2f}", "AIC": f"{fit.aic:.2f}"})
    else:
        sizes = fit.posterior["posterior"].sizes
        facts["Largest R-hat"] = f"{fit.parameters['rhat'].max():.3f} (limit {REAL_DATA.rhat})"
        facts["Smallest ESS"] = f"{fit.parameters['ess'].min():,.0f} (limit {REAL_DATA.ess})"
        facts["Draws"] = f"{sizes['chain']} chains of {sizes['draw']:,}"
        page.facts(facts | {"Priors": ", ".join(f"{name} {value:g}" for name, value in asdict(fit.priors).items())})
        page.figure(figures.trace_figure(fit.posterior["posterior"].to_dataset()))
    page.table(_rounded(fit.parameters), "Every parameter", folded=True)
    if len(fit.left_out):
        page.table(fit.left_out, "Rows left out", folded=True)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    return rounded(table, dict.fromkeys(table.select_dtypes("float"), 4))


def _beside_naive(fit: CountFindings, name: str, heading: str) -> pd.DataFrame:
    ours, naive = fit.quantity(name), fit.quantity(f"{name}_naive")
    columns = {"Term": ours.index, heading: _texts(ours), "p": [significant(p, 2) for p in ours["p_value"]]}
    return pd.DataFrame(columns | ({"Naive": _texts(naive)} if len(naive) else {}))


def _texts(rows: pd.DataFrame) -> list[str]:
    return [with_interval(row) for _, row in rows.iterrows()]


def _variation(fit: CountFindings) -> pd.DataFrame:
    naive = {"cv_b": fit.quantity("cv_b_naive"), "expected_cv": fit.quantity("cv_naive")}
    has_naive = bool(len(naive["expected_cv"]))
    rows = [
        (
            f"{label} {unit}",
            with_interval(row),
            with_interval(naive[name].loc[unit]) if has_naive and name in naive else "",
        )
        for name, label in _OTHERS.items()
        for unit, row in fit.quantity(name).iterrows()
        if name != "group_sd" or not has_naive  # there it is CV_B
    ]
    return pd.DataFrame(rows, columns=["Quantity", "Estimate", "Naive"]).iloc[:, : 2 + has_naive]


def _shares(fit: CountFindings) -> pd.DataFrame:
    """The rows of every repeatability and R², by label and scale."""
    rows = [
        {"label": f"{label} of {unit}" if unit else label, "scale": scale, **row}
        for name, label in _SHARES.items()
        for scale in (["observed"] if fit.data.family.link.name == "identity" else [*SCALES, "naive"])
        for unit, row in fit.quantity(f"{name}_{scale}").iterrows()
    ]
    return pd.DataFrame(rows)


def _shares_table(shares: pd.DataFrame) -> pd.DataFrame:
    table = shares.assign(text=_texts(shares)).pivot(index="label", columns="scale", values="text")
    table = table.reindex(index=shares["label"].unique(), columns=shares["scale"].unique()).fillna("")
    return table.rename(columns=str.capitalize).rename_axis("Quantity").reset_index()
