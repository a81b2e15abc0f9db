"""Edits to a study: those that change its results, and those that do not.

Each is the code above the method, the method's estimate of mu from y, and what is replaced in the project's files.
"""

import os
import shutil
import sys
from pathlib import Path

FILES = {
    "mine.py": """
import dataclasses, functools, json, os, sqlite3, subprocess, sys, typing
from pathlib import Path
import jax, jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist
from scipy import stats
import neighbour
from study import Compiled, Estimate, Model, Study

HERE = Path(__file__).parent
SPREAD = 1.0
TOP

def simulate(rng, size=5, site="north"):
    y = rng.normal(0, SPREAD, size) + (site == "south")
    return {"y": y, "z": 2 * y}, {"mu": 0.0}

def method(y):
    value = VALUE
    return {"mu": value}

STUDY = Study(simulate, {"m": method, "other": lambda y: {"mu": np.median(y)}})
""",
    "neighbour.py": "LIMIT = 2.2\ndef pull(y):\n    return 0.9 * y.mean()\n",
    "late.py": "def pull(y):\n    return 0.8 * y.mean()\n",
    "kit/__init__.py": "",
    "kit/part.py": "def pull(y):\n    return 0.45 * y.mean()\n",
    "weight.txt": "0.7",
    "script.sh": "echo 0.6",
    "environment.txt": "1.5",
    "library/shrink/__init__.py": "__version__ = '1.0'\ndef pull(y):\n    return 0.55 * y.mean()\n",
    "mine.yaml": "study: mine.py\nfactors: {site: [north, south]}\nreplicates: 150\nfigures: []\ncluster: {workers: 1}\n",
}
MEAN = "y.mean()"
COMPILED = ('"m": method', '"m": Compiled(method)')
MODEL = """
def model(y, *, prior=2.0):
    mu = numpyro.sample("mu", dist.Normal(0, prior))
    numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)
"""
TUPLE = "class Knobs(typing.NamedTuple):\n    a: float = 1.0\n    b: float = 3.0\n    def total(self):\n        return self.a + 4"
RECORD = "@dataclasses.dataclass\nclass Knobs:\n    a: float = 1.0\n    b: float = 3.0\n    def total(self):\n        return self.a + 4"
OBJECT = "class Knobs:\n    _k = 7.0\n    def __init__(self):\n        self._j = 8.0\n    @property\n    def _p(self):\n        return 9.0\nK = Knobs()"
RARELY = "(y[0] > 3.1)"

# name: (top, value, old, new, *first), where `first` is a replacement made before the first run
CHANGING = {
    "an operator": ("", "y.mean() + 1", "mean() + 1", "mean() - 1"),
    "a small constant": ("", "y.mean() + 1e-8", "1e-8", "2e-8"),
    "a library function": ("", MEAN, MEAN, "y.max()"),
    "a keyword": ("", "y.std(ddof=1)", "ddof=1", "ddof=0"),
    "a global": ("K = 7.0", "K * y.mean()", "7.0", "7.5"),
    "an array": ("W = np.array([7.0, 1, 1, 1, 1])", "W @ y", "7.0", "7.5"),
    "a dict": ("K = {'a': 7.0}", "K['a'] * y[0]", "7.0", "7.5"),
    "a closure": ("f = (lambda k: lambda y: k * y[0])(7.0)", "f(y)", "7.0", "7.5"),
    "a partial": ("f = functools.partial(np.quantile, q=0.75)", "f(y)", "0.75", "0.25"),
    "a default": ("def f(y, k=7.0):\n    return k * y[0]", "f(y)", "7.0", "7.5"),
    "a frozen distribution": ("D = stats.norm(0, 7.0)", "D.cdf(y[0])", "7.0", "7.5"),
    "another data entry": ("", MEAN, "def method(y):", "def method(z):\n    y = z"),
    "a further quantity": ("", MEAN, '{"mu": value}', '{"mu": value, "top": y.max()}'),
    "an SD": ("", "Estimate(y.mean(), 7.0)", "7.0", "7.5"),
    "a limit": ("", "Estimate(y.mean(), 1, -70.0, 70)", "-70.0", "-75.0"),
    "a verdict": ("", "Estimate(y.mean(), converged=y[0] < 2.5)", "2.5", "1.5"),
    "a vmap axis": ("f = jax.vmap(jnp.sum, in_axes=0)", "f(jnp.outer(y, y**2))[0]", "in_axes=0", "in_axes=1", *COMPILED),
    "a grad argument": ("f = jax.grad(lambda a, b: a * b**2, 0)", "f(y[0], y[1])", "2, 0)", "2, 1)", *COMPILED),
    "a compiled constant": ("", "y.mean() * 7.0", "7.0", "7.5", *COMPILED),
    "a model's scale": (MODEL, "0", "mu, 1.0)", "mu, 1.01)", '"m": method', '"m": Model(model, "ml")'),
    "a prior's default": (MODEL, "0", "prior=2.0", "prior=3.0", '"m": method', '"m": Model(model, "ml")'),
    "a tuple's default": (TUPLE, "Knobs().a * y[0]", "a: float = 1.0", "a: float = 2.0"),
    "a tuple's order": (TUPLE, "Knobs(5, 6).a * y[0]", "a: float = 1.0\n    b: float = 3.0", "b: float = 3.0\n    a: float = 1.0"),
    "a tuple's method": (TUPLE + "\nK = Knobs()", "K.total() * y[0]", "+ 4", "+ 5"),
    "a dataclass's default": (RECORD, "Knobs().a * y[0]", "a: float = 1.0", "a: float = 2.0"),
    "a dataclass's order": (RECORD, "Knobs(5, 6).a * y[0]", "a: float = 1.0\n    b: float = 3.0", "b: float = 3.0\n    a: float = 1.0"),
    "a dataclass's method": (RECORD, "Knobs().total() * y[0]", "+ 4", "+ 5"),
    "a private class attribute": (OBJECT, "K._k * y[0]", "7.0", "7.5"),
    "a private attribute": (OBJECT, "K._j * y[0]", "8.0", "8.5"),
    "a private property": (OBJECT, "K._p * y[0]", "9.0", "9.5"),
    "a neighbour": ("", "neighbour.pull(y)", "0.9 *", "0.95 *"),
    "a module as an argument": ("use = lambda module, y: module.pull(y)", "use(neighbour, y)", "0.9 *", "0.95 *"),
    "a helper by getattr": ("", "getattr(neighbour, 'pu' + 'll')(y)", "0.9 *", "0.95 *"),
    "an import in a function": ("def f(y):\n    import late\n    return late.pull(y)", "f(y)", "0.8 *", "0.85 *"),
    "an import by name": ("", "__import__('la' + 'te').pull(y)", "0.8 *", "0.85 *"),
    "a helper in a formula": ("def bend(y):\n    return 7.0 * y[0]", "eval('bend(y)')", "7.0", "7.5"),
    "a file read in the fit": ("", "float((HERE / 'weight.txt').read_text()) * y[0]", "0.7", "0.75"),
    "a file read at import": ("K = float((HERE / 'weight.txt').read_text())", "K * y[0]", "0.7", "0.75"),
    "a cached file": ("read = functools.cache(lambda: float(open(HERE / 'weight.txt').read()))", "read() * y[0]", "0.7", "0.75"),
    "a script": ("run = functools.cache(lambda: float(subprocess.check_output(['sh', HERE / 'script.sh'])))", "run() * y[0]", "echo 0.6", "echo 0.65"),
    "an absolute path": ("P = HERE / 'weight.txt'", "float(P.read_text()) * y[0]", "HERE / 'weight.txt'", "HERE / 'environment.txt'"),
    "an environment variable": ("", "float(os.environ['EDITED']) * y[0]", "1.5", "1.75"),
    "a library's version": ("import shrink", "shrink.pull(y)", "1.0'\ndef pull(y):\n    return 0.55", "2.0'\ndef pull(y):\n    return 0.5"),
    "a rare branch": ("", f"y.mean() + 7.0 * {RARELY}", "7.0", "7.5"),
    "a rare limit in a neighbour": ("", "min(y.mean(), neighbour.LIMIT)", "2.2", "2.05"),
    "a rare use of a file": ("", f"y.mean() + float(open(HERE / 'weight.txt').read()) * {RARELY}", "0.7", "0.75"),
    "a rare helper by getattr": ("", f"y.mean() + getattr(neighbour, 'pu' + 'll')(y) * {RARELY}", "0.9 *", "0.95 *"),
    "a rare part of a package": ("def f(y):\n    from kit import part\n    return part.pull(y)", f"y.mean() + f(y) * {RARELY}", "0.45 *", "0.4 *"),
    "a rare setting beside a counter": ("K = {'k': 7.0, 'calls': 0}\ndef k():\n    K['calls'] += 1\n    return K['k']", f"y.mean() + k() * {RARELY}", "7.0", "7.5"),
    "a rare attribute of a function": ("def k():\n    return k.value\nk.value = 7.0", f"y.mean() + k() * {RARELY}", "7.0", "7.5"),
    "a rare use of a file that the simulator has cached": ("read = functools.cache(lambda: float(open(HERE / 'weight.txt').read()))", f"y.mean() + read() * {RARELY}", "0.7", "0.75", "    y = rng", "    read()\n    y = rng"),
    "a rare use of a name in a query": ("import pandas as pd\nCUT = 3.1", "y.mean() + len(pd.DataFrame({'a': y[:1]}).query('a > @CUT'))", "CUT = 3.1", "CUT = 9.0"),
    "a rare error": ("", MEAN, "    value =", f"    assert not {RARELY}\n    value ="),
    "the simulator's constant": ("", MEAN, "SPREAD = 1.0", "SPREAD = 1.001"),
    "the simulator's distribution": ("", MEAN, "rng.normal", "rng.laplace"),
    "the simulator's stream": ("", MEAN, "    y = rng", "    rng.random()\n    y = rng"),
    "one level of the simulator": ("", MEAN, '(site == "south")', '1.1 * (site == "south")'),
    "rare data": ("", MEAN, '{"y": y,', '{"y": np.minimum(y, 3.9),'),
    "the truth": ("", MEAN, '{"mu": 0.0}', '{"mu": 0.5}'),
    "a factor whose default is new behaviour": ("", MEAN, 'site="north"):\n    y = ', 'site="north", shift=0.1):\n    y = shift + '),
    "a score": ("", MEAN, "np.median(y)}}", "np.median(y)}}, score=lambda fit, truth: {'mu': Estimate(-fit['mu'].estimate)}"),
    "the seed": ("", MEAN, "replicates: 150", "replicates: 150\nseed: 2"),
}
HARMLESS = {
    "a comment": ("", MEAN, "    value =", "    # why\n    value ="),
    "a docstring": ("", MEAN, "def method(y):", 'def method(y):\n    """The mean."""'),
    "broken lines": ("", "y.mean() + y.max() * y.min()", "y.mean() + y.max() * y.min()", "(\n        y.mean()\n        + y.max() * y.min()\n    )"),
    "a type hint": ("", MEAN, "def method(y):", "def method(y: np.ndarray) -> dict:"),
    "a renamed local": ("", MEAN, "value", "centre"),
    "a renamed helper": ("def helper(y):\n    return y[0]", "helper(y)", "helper", "first"),
    "an unrelated function": ("", MEAN, "SPREAD = 1.0", "SPREAD = 1.0\ndef unused():\n    pass"),
    "an unrelated neighbour": ("", "neighbour.pull(y)", "LIMIT = 2.2", "LIMIT = 2.3"),
    "a new method": ("", MEAN, '"m": method', '"m": method, "first": lambda y: {"mu": y[0]}'),
    "the same sum another way": ("", MEAN, MEAN, "np.sum(y) / len(y)"),
    "a dict as a cache": ("def k():\n    return 7.0", "k() * y[0]", "def k():\n    return 7.0", "HELD = {}\ndef k():\n    return HELD.setdefault('k', 7.0)"),
    "functools.cache": ("def k():\n    return 7.0", "k() * y[0]", "def k", "@functools.cache\ndef k"),
    "an open connection": ("", MEAN, MEAN, "y.mean() * DB.execute('select 1').fetchone()[0]", "SPREAD = 1.0", "SPREAD = 1.0\nDB = sqlite3.connect(':memory:', check_same_thread=False)"),
    "singledispatch": ("def k(y):\n    return y[0]", "k(y)", "def k", "@functools.singledispatch\ndef k"),
    "a file spelled otherwise": ("", "float((HERE / 'weight.txt').read_text()) * y[0]", "0.7", "0.70\n"),
    "a library's release that changes nothing": ("import shrink", "shrink.pull(y)", "'1.0'", "'1.1'"),
    "a factor whose default is the old behaviour": ("", MEAN, 'site="north"):\n    y = ', 'site="north", shift=0.0):\n    y = shift + '),
    "factors in another order": ("", MEAN, 'size=5, site="north"', 'site="north", size=5'),
    "a further data entry": ("", MEAN, '"z": 2 * y', '"z": 2 * y, "w": y**2'),
    "a change to an entry that no method takes": ("", MEAN, '"z": 2 * y', '"z": 3 * y'),
    "a method whose every fit was NaN": ("", "np.nan", "np.nan", MEAN),
    "a mended rare failure": ("", "1 / int(y[0] < 3.1)", "1 / int(y[0] < 3.1)", "1.0"),
    "a moved project": ("P = HERE / 'weight.txt'", "float(P.read_text()) * y[0]", "", ""),
}


def write_project(folder, edit, *, edited):
    """Write the project before or after an edit, and make its variable and its library those of this process."""
    top, value, old, new, *first = edit
    texts = {name: text.replace("TOP", top).replace("VALUE", value) for name, text in FILES.items()}
    for before, after in [first] * bool(first) + [(old, new)] * edited:
        assert any(before in text for text in texts.values()), before
        texts = {name: text.replace(before, after) for name, text in texts.items()}
    for name, text in texts.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    os.environ["EDITED"] = texts["environment.txt"]
    for module in ("neighbour", "late", "shrink", "kit", "kit.part"):
        sys.modules.pop(module, None)
    return Path(folder) / "mine.yaml"
