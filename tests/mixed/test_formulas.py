"""Formulas mean what they mean in R, or are refused by name."""

import random
import subprocess

import numpy as np
import pandas as pd
import pytest

from study.counts.data.posing import Request, pose, read
from study.errors import InputError
from study.mixed.formula.matrix import ModelMatrix

IN_R = """
suppressMessages({library(splines); library(lme4)})
if (capabilities("ICU")) icuSetCollate(locale = "root")
d <- read.csv(commandArgs(TRUE)[1], encoding = "UTF-8")
formulas <- readLines("formulas.txt")
for (i in seq_along(formulas)) try(silent = TRUE, suppressWarnings({
  f <- as.formula(formulas[i])
  frame <- model.frame(subbars(f), d, drop.unused.levels = TRUE)
  offset <- model.offset(frame)
  matrix <- cbind(if (is.null(offset)) 0 else offset, model.matrix(nobars(f), frame))
  writeBin(c(nrow(matrix), matrix), paste0(i, ".bin"))
  groups <- sapply(findbars(f), function(bar) paste(sort(all.vars(bar[[3]])), collapse = " "))
  writeLines(as.character(groups), paste0(i, ".txt"))
}))
"""
AWKWARD = {
    "dose": ["0", "0.5", "0.50", "2", "2.0", "10"],
    "brood": ["1-2", "3", "5+", "10+"],
    "place": ["étang", "forêt", "Åland", "Zürich", "Øy", "pré"],
    "salt": ["control", "K", "Na"],
    "wet": ["T", "TRUE", "F", "FALSE"],
}
FUNCTIONS = [
    *(
        "scale(x)",
        "scale(z, scale=F)",
        "scale(x, FALSE)",
        "scale(x, 2, 3)",
        "scale(log(x), center=T)",
        "log(x, base=2)",
    ),
    *("poly(z, 3)", "poly(x, 2, raw=TRUE)", "poly(x)", "bs(z)", "bs(z, df=5)", "bs(x, knots=c(2, 1.5), degree=2)"),
    *("ns(z)", "ns(z, 2)", "ns(x, df=3)", "ns(z, df=4)", "ns(z, df=7)", "ns(x, knots=2)", "factor(n)", "factor(n > 1)"),
    *("relevel(factor(b), 'C')", "relevel(factor(n), ref=2)", "factor(b, levels=c('B', 'C', 'A'))", "I(b != 'B')"),
    *("I(z > 0 & !x > 2)", "I(b %in% c('A', 'C'))", "I(n %in% c(0, 2))", "I(x - mean(x))", "I(z / sd(z))"),
    *(
        "cos(2*pi*x)",
        "I(x*T)",
        "I(n %in% 1:5)",
        "factor(n, levels=2:0)",
        "round(x)",
        "asin(sqrt(x/3))",
        "factor(dose)",
        "brood",
        "place",
        "salt",
        "wet",
        "I(!wet & x > 1)",
        "scale(wet)",
        "I(wet == 1)",
        "I(wet == T)",
        "I(w - median(w, na.rm=TRUE))",
        "scale(w)",
        "ns(w, 3)",
        "I(min(x) + z/max(z))",
    ),
]


@pytest.fixture(scope="module")
def table():
    generator, rows = np.random.default_rng(1), 400
    table = pd.DataFrame(
        {
            "y": generator.poisson(5, rows),
            "x": generator.uniform(0.5, 3, rows),
            **{name: generator.normal(size=rows) for name in "zw"},
            **{
                name: generator.choice(list(levels), rows)
                for name, levels in {"a": "FM", "b": "ABC", "c": "uv"}.items()
            },
            **{name: generator.integers(levels, size=rows) for name, levels in {"n": 3, "g": 6, "h": 5}.items()},
            **{name: generator.choice(levels, rows) for name, levels in AWKWARD.items()},
        }
    ).astype({"y": float})
    table.loc[:30, "y"] = table.loc[20:50, "w"] = np.nan
    return table


def posed(table, formula, **options):
    request = Request(formula, **options)
    return pose(read(table, request), request)


def rs_columns(folder, number):
    """The offset, and then the model matrix."""
    values = np.fromfile(folder / f"{number}.bin")
    return values[1:].reshape(-1, int(values[0])).T


def refusals_and_otherwise_rs_columns(file, formulas, folder):
    (folder / "formulas.txt").write_text("\n".join(formulas) + "\n")
    (folder / "matrices.R").write_text(IN_R)
    subprocess.run(["Rscript", "matrices.R", file], cwd=folder, check=True)
    refusals = {}
    for number, formula in enumerate(formulas, 1):
        try:
            data = posed(file, formula)
        except InputError as error:
            refusals[formula] = str(error)
            continue
        matrix = ModelMatrix.of(data.formula.fixed, data.rows.table, data.rows.whole).at(data.rows.table)
        ours = np.column_stack([np.log(data.exposure), matrix])
        np.testing.assert_allclose(ours, rs_columns(folder, number), 1e-9, 1e-11, err_msg=formula)
        groups = {" ".join(sorted(columns)) for columns in data.formula.groups.values()}
        assert groups == set((folder / f"{number}.txt").read_text().splitlines()), formula
    return refusals


def test_the_reported_formulas_give_rs_columns(shared, lme4, tmp_path):
    formulas = (shared / "cases/counts/formulas.txt").read_text().splitlines()
    refusals = refusals_and_otherwise_rs_columns(shared / "cases/counts/base.csv", formulas, tmp_path)
    assert refusals == {}


@pytest.mark.parametrize(
    ("bars", "blocks"),
    [
        ("(x|g)", {"g": [["Intercept", "x"]]}),
        ("(x||g)", {"g": [["Intercept"], ["x"]]}),
        ("(1|g) + (0 + x + z|g)", {"g": [["Intercept"], ["x", "z"]]}),
        ("(0 + b|g)", {"g": [["b[A]", "b[B]", "b[C]"]]}),
        ("(a * x|g/h)", dict.fromkeys(["g", "g:h"], [["Intercept", "a[M]", "x", "a[M]:x"]])),  # noqa: RUF024
    ],
)
def test_random_slopes_are_in_lme4s_sets_and_their_columns_are_its_own(table, bars, blocks):
    data = posed(table, f"y ~ {bars}")
    assert {group.name: list(map(list, group.slopes.blocks)) for group in data.groups} == blocks
    rows, slopes = table.dropna(subset="y"), data.groups[0].slopes
    known = {"Intercept": 1 + 0 * rows["x"], "x": rows["x"], "z": rows["z"], "a[M]": rows["a"] == "M"}
    known |= {f"b[{level}]": rows["b"] == level for level in "ABC"} | {"a[M]:x": known["a[M]"] * rows["x"]}
    wanted = np.column_stack([known[name] for block in slopes.blocks for name in block]).astype(float)
    np.testing.assert_allclose(slopes.at(data.table).T, wanted @ slopes.to_coefficients, atol=1e-12)


def test_each_function_gives_rs_columns(table, lme4, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    formulas = [f"y ~ a * {function}" for function in FUNCTIONS]
    assert refusals_and_otherwise_rs_columns(tmp_path / "table.csv", formulas, tmp_path) == {}


def random_formula(generator):
    pick = generator.choice

    def arithmetic(depth):
        if not depth:
            return pick(["x", "x", "z", "z", "2", "1e-1", "pi"])
        left, right = arithmetic(depth - 1), arithmetic(generator.randrange(depth))
        forms = ["{}+{}", "{}-{}", "{}*{}", "{}/x", "-{}", "{}^2", "x^-{}", "({})", "{}%%2", "{}%/%2", "abs({})"]
        return pick(forms).format(left, right)

    def terms(depth):
        if not depth:
            return pick([*"xzwabcab", pick(FUNCTIONS), f"I({arithmetic(3)})"])
        left, right = terms(depth - 1), terms(generator.randrange(depth))
        forms = ["{} + {}", "{} + {}", "{}*{}", "{}:{}", "{}/{}", "{} - {}", "({})", "({} + {})^2", "{} %in% {}"]
        return pick(forms).format(left, right)

    extras = ["", "", " - 1", " + 0", " + offset(log(x))", " + (1|g)", " + (1|g/h)", " + (1|g:h) + (1|h)", " - 0"]
    return f"y ~ {terms(pick([1, 2, 3]))}{pick(extras)}{pick(extras)}"


@pytest.mark.slow
def test_random_formulas_give_rs_columns_or_a_true_refusal(table, lme4, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    generator = random.Random(3)
    formulas = [random_formula(generator) for _ in range(650)]
    refusals = refusals_and_otherwise_rs_columns(tmp_path / "table.csv", formulas, tmp_path)
    assert len(formulas) - len(refusals) > 500
    for formula, reason in refusals.items():
        number = formulas.index(formula) + 1
        if "holds no term" in reason or not (tmp_path / f"{number}.bin").exists():  # (x - x):z, or R refuses it too
            continue
        theirs = rs_columns(tmp_path, number)[:, 1:]
        if "needs an intercept" in reason:
            assert not np.allclose(theirs @ np.linalg.lstsq(theirs, np.ones(len(theirs)))[0], 1), formula
        elif "over 200" in reason:
            assert theirs.shape[1] > 200, formula
        else:
            assert "not a finite number" in reason, formula
            assert not np.isfinite(theirs).all(), formula


def test_a_square_is_negated_after_it_is_taken_and_terms_are_the_same_in_any_order(table):
    data = posed(table, "y ~ I(-x^2) + x*z - z:x + I(x*(z+1)) + I(x*z+1)")
    x, z = (data.rows.table[name] for name in "xz")
    assert data.covariates.names == ["Intercept", "I(-x^2)", "x", "z", "I(x * (z + 1))"]
    assert data.covariates.aliased == ["I(x * z + 1)"]
    matrix = data.covariates.design @ np.linalg.inv(data.covariates.to_coefficients)
    np.testing.assert_allclose(matrix[:, 1:], np.column_stack([-x * x, x, z, x * z + x]), atol=1e-9)


def test_a_column_comes_before_rs_constant_of_that_name(table):
    def column(table, term):
        data = posed(table, f"y ~ {term}")
        return (data.covariates.design @ np.linalg.inv(data.covariates.to_coefficients))[:, 1]

    x, z = (table.dropna(subset="y")[name] for name in "xz")
    np.testing.assert_allclose(column(table, "I(pi*x)"), np.pi * x)
    np.testing.assert_allclose(column(table.assign(pi=table["z"]), "I(pi*x)"), z * x, atol=1e-9)
    with pytest.raises(InputError, match="Unknown column 'T'"):
        column(table, "scale(T)")


@pytest.mark.parametrize("rows_each", [1, 3])
def test_an_outcomes_covariates_are_scaled_over_all_its_units_also_those_left_out(table, rows_each):
    units = table[["x", "z"]].assign(id=range(len(table)), z=table["z"].mask(table["x"] > 2))
    rows = units.loc[units.index.repeat(rows_each)].assign(y=np.arange(rows_each * len(units)) % 7)
    covariates = posed(rows, "y ~ (1|id)", outcome="z ~ y + scale(x)").outcome.covariates
    scaled = (units["x"] - units["x"].mean()) / units["x"].std()
    matrix = covariates.design @ np.linalg.inv(covariates.to_coefficients)
    np.testing.assert_allclose(matrix[:, 1], scaled[units["x"] <= 2], atol=1e-9)


def test_other_rows_get_the_fitted_rows_centres_knots_and_levels(table):
    data = posed(table, "y ~ scale(x) * b + poly(z, 2) + ns(w, 3) + I(x > mean(x))")
    few = data.rows.table["b"] == "C"
    np.testing.assert_allclose(data.covariates.basis_at(data.rows.table[few]), data.covariates.basis[few], atol=1e-9)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x +", "ends too soon"),
        (".", "Name each"),
        ("x^0.5", r"write I\(x\^0.5\)"),
        ("x/60", r"write I\(x/60\)"),
        ("x*(z - 1*z)", "holds no term"),
        ("x - offset(z)", "can only be added"),
        ("a * (1|g)", "can only be added"),
        ("(1|log(g))", "plain column names"),
        ("log(b)", "used as a number"),
        ("I(b == 'D')", "'D' is not among the levels, A, B, C"),
        ("relevel(factor(n), ref=2019)", 'write ref="2019"'),
        ("factor(b, levels=c('A', 'B'))", "'C' is not listed"),
        ("poly(x, z, degree=2)", "arguments that it takes"),
        ("bs(x, intercept=TRUE)", "arguments that it takes"),
        ("bs(x, knots=9)", "between the ends"),
        ("poly(n, 3)", "distinct values"),
        ("I(poly(x, 2) * z)", "several columns"),
        ("I(log(z) > 0)", r"Row \d+: log\(z\) is not a finite number"),
        ("I(x + 1:2)", "a list or several columns"),
        ("I(x:z)", "a run of up to"),
        ("cut(x, 3)", r"Add cut\(x, 3\) to the table"),
        ("mean(x)", "value for each row"),
        ("__import__('os')", "Unknown function"),
        ("(" * 2000 + "x" + ")" * 2000, "operations in a row"),
        ("*".join(f"v{number}" for number in range(40)), "over 500 terms"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_fitted_as_r_would_is_refused_by_name(table, terms, message):
    with pytest.raises(InputError, match=message):
        posed(table, f"y ~ {terms}")
