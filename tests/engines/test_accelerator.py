import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from study.definition import Asked, asked
from study.engines import Laplace, accelerator, laplace
from study.engines.base import Target
from study.engines.lanes import over_lanes


def banana(bend):
    first = numpyro.sample("first", dist.Normal())
    numpyro.sample("second", dist.Normal(bend * first**2, 1))
    numpyro.deterministic("ratios", jax.numpy.exp(first / 10 + np.array([0.0, 0.8])))


@pytest.mark.slow
def test_draws_summarised_on_the_device_give_the_cpus_estimates(as_if_on_gpu, monkeypatch):
    refits, refit = [], laplace.refit
    monkeypatch.setattr(laplace, "refit", lambda *given: refits.append(1) or refit(*given))
    arguments = Target(banana, integrate=(), medians=("second",)), jax.random.split(jax.random.key(0), 2)
    data = {"bend": np.array([0.0, 0.4])}
    with asked.set(Asked(0.9, {"ratios": 1.0})):
        with jax.default_device("cpu"):
            in_turn = Laplace().fit(*arguments, data)
        as_if_on_gpu()
        side_by_side = Laplace().fit(*arguments, data)
    assert refits
    assert 0 < in_turn["ratios"].p_value[0, 1] < 1e-6  # no draw lies beyond the null
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, rtol=1e-6), side_by_side, in_turn)


def test_a_few_rows_are_left_to_the_cpu_and_every_width_shares_one_trace(monkeypatch):
    traced = []

    def double(row):
        traced.append(accelerator.on_accelerator())
        return 2 * row

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for count in (3, 16, 17, 64, 300):
        np.testing.assert_array_equal(over_lanes(double, (), np.arange(count)), 2 * np.arange(count))
    assert traced == [False, True]


def test_widths_go_up_by_fours_and_then_by_twos():
    assert sorted(set(map(accelerator.padded_width, range(1, 2000)))) == [1, 4, 16, 64, 256, 512, 1024, 2048]


@pytest.mark.parametrize("scarce", ["host", "device"])
def test_a_group_that_cannot_fit_in_memory_is_refused_before_it_runs(as_if_on_gpu, monkeypatch, scarce):
    as_if_on_gpu()
    if scarce == "host":
        monkeypatch.setattr(accelerator, "_MOST_BYTES_RETURNED", 2**16)
    else:
        monkeypatch.setattr(accelerator, "_bytes_on_device", lambda: 2**17)
    with accelerator.can_be_narrowed.set(True), pytest.raises(accelerator.TooWideError) as refusal:
        over_lanes(lambda row: row + np.arange(1024.0), (), np.arange(64.0))
    assert refusal.value.excess == pytest.approx(8, rel=0.05)
