import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import study
from study import Estimate, Model, Study
from study.cli import main


def simulate(rng, rate=0.1):
    return {"y": rng.poisson(rate, rng.integers(3, 5))}, {"log_rate": np.log(rate)}


def counts(y=None):
    sample("y", dist.Poisson(2.718281828459045 ** sample("log_rate", dist.Normal())), obs=y)


def test_a_run_that_mostly_goes_wrong_says_why_and_uneven_data_are_fitted(tmp_path, capsys):
    methods = {"ml": Model(counts, "ml"), "own": lambda y: {"log_rate": Estimate(y.mean(), converged=y.sum() < 1)}}
    out, both = tmp_path / "out.zarr", Study(simulate, methods)
    with pytest.raises(study.StudyError, match=r"(?s)Most fits of method ml went wrong.*rises for ever along log_rate"):
        study.run(both, replicates=24, out=out, figures=[], cluster={"workers": 1})
    assert "the size of y differs between replicates" in capsys.readouterr().out

    rows = study.export(out).pivot(index="replicate", columns="method", values="estimate")
    assert 0 < (rows["own"] > 0).sum() < 12
    np.testing.assert_allclose(rows["ml"], np.log(rows["own"].where(rows["own"] > 0)), atol=1e-6)
    assert main(["status", str(out)]) == 0
    assert f"{(rows['own'] > 0).sum()} of own: not converged: the method itself says so" in capsys.readouterr().out

    for kind, mark in (("bias", "Crossed out: most did."), ("lollipop", "Those are crossed out.")):
        note = " ".join(" ".join(text.get_text() for text in study.plot(out, kind).texts).split())
        assert mark in note
        assert "Most fits of ml went wrong in 1 cell." in note
