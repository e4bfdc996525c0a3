"""What the speed benchmark times, against whom, and the ratio aimed at."""

from dataclasses import dataclass, field, replace
from itertools import cycle

import numpy as np
import pandas as pd

from ._model import FAMILIES, usual_model

FORMULA = "y ~ x1 + x2"


@dataclass(frozen=True)
class Case:
    title: str
    work: str  # a function of _time_jaxcount
    peers: tuple[str, ...]  # the target holds against each of these
    target: float | None
    others: tuple[str, ...] = ()
    draws: int = 10_000
    cached: bool = False  # whether an earlier process has filled the cache of programs
    shape: dict = field(default_factory=dict)  # the arguments of usual_model

    def model(self):
        model = usual_model(**self.shape)
        if self.work == "study":
            return replace(model, params=np.array([0.9, 0.6, 0.0, np.log(0.3)]))
        if self.work == "fit_many":
            params = np.tile(model.params, (self.draws, 1))
            params[:, 0] = np.random.default_rng(2).uniform(*np.log([0.1, 1000]), self.draws)
            return replace(model, params=params)
        return model

    def data(self):
        """The model and its observed response (for `fit_many`, responses)."""
        model = self.model()
        return model, model.draw(np.random.default_rng(1))


def frame(model, y):
    """The data for FORMULA."""
    X = model.designs["mean"]
    return pd.DataFrame({"y": y, "x1": X[:, 1], "x2": X[:, 2]})


def _bootstrap(title, peers, target, others=(), draws=20_000, **shape):
    return Case(title, "bootstrap", peers, target, others, draws, shape=shape)


def _family(family, n, p):
    peers, others = ("glmmTMB",), ()
    if family in ("nb1", "betabinomial"):
        peers = ("gamlss", "glmmTMB")
    elif family.endswith(("poisson", "nb2")):
        peers = ("fastglm_zi" if family.startswith("zi") else "fastglm_hurdle",)
        others = ("glmmTMB",) if family.startswith("truncated") else ("pscl", "glmmTMB")
    elif not family.endswith("nb1"):
        peers = ("fastglmPure",)
    title, draws = f"{family} bootstrap, n={n:,}, p={p}", round(16e6 / (n + 200), -3)
    return _bootstrap(title, peers, 10, others, int(draws), family=family, n=n, p=p)


EDI, NB = ("edi-kernels",), ("fastglm_nb",)
SLOWER = (*NB, "glm.nb", "gamlss", "glmmTMB", "statsmodels", "vmap + jaxopt")
CORE = {
    "usual": _bootstrap("NB2 bootstrap, n=500, p=3", EDI, 8, SLOWER, draws=100_000),
    "medium": _bootstrap("NB2 bootstrap, n=500, 10,000 draws", EDI, 8, NB, draws=10_000),
    "small": _bootstrap("NB2 bootstrap, n=80, p=2", EDI, 12, NB, draws=100_000, n=80, p=2),
    "tiny": _bootstrap(
        "NB2 bootstrap, n=24, p=2, mean 8", EDI, None, NB, draws=100_000, n=24, p=2, mean=8.0
    ),
    "wide": _bootstrap(
        "NB2 bootstrap, n=1,300, p=6, mean 40", EDI, 3, NB, draws=10_000, n=1300, p=6, mean=40.0
    ),
    "large": _bootstrap("NB2 bootstrap, n=5,000, p=10", EDI, 3, NB, draws=2500, n=5000, p=10),
    "trial": _bootstrap(
        "NB2 bootstrap, two arms, n=2,000", EDI, None, NB, draws=50_000, n=2000, p=2, arms=True
    ),
    "poisson": _bootstrap(
        "Poisson bootstrap, n=500, p=3", EDI, 10, ("fastglmPure",), family="poisson"
    ),
    "zeros": _bootstrap("zi_nb2 bootstrap, n=500, p=3", EDI, 8, ("fastglm_zi",), family="zi_nb2"),
    "gof": Case("`gof`, n=500, beside the peer's bare refit", "gof", EDI, 6, draws=20_000),
    "study": Case(
        "Study of Poisson and NB2, n=500", "study", EDI, 4, ("fastglm loop",), draws=20_000
    ),
    "fresh": Case("Fresh process, 100,000 refits", "fresh", EDI, 2.5, NB, draws=100_000),
    "again": Case("Fresh process, filled cache, 10,000 refits", "fresh", EDI, 1, NB, cached=True),
}
WORKFLOWS = {
    "dispersion": _bootstrap(
        "NB2 bootstrap, n=500, dispersion covariate", ("gamlss",), 200, ("glmmTMB",), q=2
    ),
    "many": Case(
        "50,000 NB2 responses, n=100, p=4",
        "fit_many",
        NB,
        30,
        draws=50_000,
        shape={"n": 100, "p": 4},
    ),
    "tall": Case("One NB2 fit, n=1,000,000, p=20", "fit", NB, 4, shape={"n": 10**6, "p": 20}),
    "formula": Case("One fit from a formula, n=500", "formula", ("statsmodels formula",), 2),
    "million": Case("A million NB2 refits, n=500", "million", (), None, draws=10**6),
    "profile": Case(
        "All profile intervals, n=500", "profile", ("glmmTMB uniroot",), 10, ("glmmTMB profile",)
    ),
    "solve": Case(
        "`jit(vmap(...))` of `sample` and `solve`, n=500",
        "pure",
        ("vmap + jaxopt",),
        10,
        draws=4000,
    ),
}
WHOLE_JOBS = {
    "grid": Case(
        "Fresh process: 12 cells, three families with LR tests", "grid", (), None, draws=1500
    ),
    "short": _bootstrap("2,500 NB2 refits, n=40", EDI, None, draws=2500, n=40, p=2),
    **{
        f"boundary{n}": Case(
            f"`lrtest` of nb2 in zi_nb2, zero covariate, n={n:,}",
            "boundary",
            (),
            None,
            draws=draws,
            shape={"n": n, "p": 2},
        )
        for n, draws in ((900, 199), (4000, 99))
    },
}
#: Rows and columns on which nothing was tuned, dealt to the families in turn.
UNTUNED = ((170, 2), (760, 4), (2100, 5), (330, 7))
OTHER_FAMILIES = {
    name: _family(name, *shape)
    for name, shape in zip((f for f in FAMILIES if f not in ("poisson", "nb2")), cycle(UNTUNED))
}
CASES = CORE | WORKFLOWS | WHOLE_JOBS | OTHER_FAMILIES
GROUPS = {"core": CORE, "workflows": WORKFLOWS, "jobs": WHOLE_JOBS, "families": OTHER_FAMILIES}
