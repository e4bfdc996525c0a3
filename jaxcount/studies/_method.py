"""A way to analyse each replicate: a model to fit, and perhaps a test."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import scipy

from .. import resampling
from .._choices import check_choice, check_integer, check_level
from .._entry_point import entry_point
from ..fitting import FitOptions, Fits
from ._drawn import Drawn
from ._function_method import FunctionMethod
from ._identity import compute_key
from ._model import Model, to_part_options
from ._outcomes import Label, Outcomes
from ._protocols import AnyMethod, Run

_ANALYTIC_INTERVALS = "wald", "profile"
_BOOTSTRAP_INTERVALS = "bootstrap", "studentized", "percentile", "basic", "bca"
# Scenarios' keys, and so their seeds, hold these. Later options join a key only if they are given.
_FIRST_ROW_OPTIONS = ("offset", "exposure", "weights", "trials")
_FIRST_OPTIONS = {
    *_FIRST_ROW_OPTIONS,
    "family",
    "link",
    "dispersion_link",
    "alpha",
    "cov",
    "cluster",
}


class Method(AnyMethod):
    """A model to fit to every replicate of a study, with the options of `fit`.

    Nothing is taken from the scenario: a method that leaves out `exposure=` ignores the exposure.

    Args:
        formula: As in `fit`. The left side may transform the response, as in `"log1p(y) ~ x"`.
        dispersion: As in `fit`, and so are `zero` and the other options but `solver`.
        wald: Test this whole term, or these hypotheses together, as `wald` does.
        null: Test this smaller model against the method's own, as `lrtest` does. Quasi
            families get the F test of their deviances.
        gof: Test the goodness of fit by this statistic, as `gof` does, with its `by` and `top`.
        check: Test by this function of `(fits, draws, seed=, progress=)`, which returns a
            `p_value` for each fit, as `jc.check_fit` does.
        alternative: That of `wald` or `gof`.
        interval: `"wald"`, `"profile"`, `"bootstrap"` for that of `Bootstrap.confint`, or one of
            its methods by name.
        level: The coverage of any but Wald intervals, whose level `Study.performance` sets.
        draws: The bootstrap replicates of each test or interval. They are optional with `null`.
        stop_after: With `draws`, stop once this many of them are as extreme, as `gof` does.

    Examples:
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> methods = {"quasi": jc.Method("y ~ 1", family="quasipoisson")}
        >>> len(jc.study(scenario, methods=methods, replicates=20, seed=1).estimates())
        20
    """

    @entry_point
    def __init__(
        self,
        formula: str,
        *,
        dispersion: str | None = "~ 1",
        zero: str | None = None,
        wald: str | Sequence[str] | None = None,
        null: Method | None = None,
        gof: str | Callable[..., Any] | None = None,
        check: Callable[..., Any] | None = None,
        alternative: str | None = None,
        interval: str = "wald",
        level: float = 0.95,
        by: Any = None,
        top: int | None = None,
        draws: int | None = None,
        stop_after: int | None = None,
        **options: Unpack[FitOptions],
    ) -> None:
        self._model, self._options = Model.build(formula, dispersion, zero, options), options
        self.wald, self.null, self.gof = wald, null, gof
        self.by, self.top, self.draws, self.stop_after = by, top, draws, stop_after
        self.check, self.alternative = check, alternative
        self.interval, self.level = interval, level
        self._check_test()
        self._check_interval()

    @staticmethod
    @entry_point
    def from_function(function: Callable[[Any], Any], *, batched: bool = False) -> AnyMethod:
        """Any analysis at all.

        A replicate on which the function raises is counted as failed: see `Study.errors` and
        `Study.replay`. If it raises on each of the first 32, the study stops with that error.

        Args:
            function: Takes one replicate as a DataFrame, and returns a dict such as
                `{"x": {"estimate": 0.4, "se": 0.1}}`, or a table like `Fit.table()`. Each target
                has any of `estimate`, `se`, `df`, `statistic`, `p_value`, `lower` and `upper`.
                A test or interval that is left out follows from the first three. For random
                numbers, seed a generator with `data.attrs["seed"]`.
            batched: The function takes a `Batch` of many replicates, and each number that it
                returns is an array with a value for each.

        Returns:
            A method for `study`, `power` or `sample_size`.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> own = lambda data: {"Intercept": {"estimate": np.log(data.y.median())}}
            >>> method = jc.Method.from_function(own)
            >>> result = jc.study(scenario, methods=method, replicates=20, seed=1)
            >>> result.performance()["n_estimates"].item()
            20
        """
        return FunctionMethod(function, batched)

    @property
    def test(self) -> str | None:
        """`"wald"`, `"lrtest"`, `"gof"`, `"check"` or `None`: the term of its row in a study."""
        if self.wald is not None:
            return "wald"
        return "lrtest" if self.null else "gof" if self.gof else "check" if self.check else None

    @property
    def key(self) -> str:
        """A hash of its options, by which a checkpoint knows it."""
        spec, formulas, rows = self._model
        later = {"wald": self.wald, "stop_after": self.stop_after, **self._options}
        later |= {"check": self.check, "alternative": self.alternative}
        later["interval"] = None if self.interval == "wald" else [self.interval, self.level]
        # A checkpoint of textbook tests continues with small_sample=False. Rerunning some of its
        # replicates, and not the key, tells whether that is needed.
        later["small_sample"] = spec.small_sample or None
        later["estimator"] = None if spec.estimator == "ml" else spec.estimator
        later = {
            n: value for n, value in later.items() if n not in _FIRST_OPTIONS and value is not None
        }
        return compute_key(
            {part: text.replace(" ", "") for part, text in formulas.items()},
            [spec.family, [link.name for link in spec.model.links], spec.alpha, spec.cov],
            [{name: rows[name] for name in _FIRST_ROW_OPTIONS}, rows["cluster"]],
            [self.null and self.null.key, self.gof, self.by, self.top, self.draws],
            *[later] * bool(later),
        )

    def _with_options(self, options: dict[str, Any]) -> Method:
        """Return the same model with further options of `fit`."""
        formulas = dict(self._model.formulas)
        if "alpha" in options:
            del formulas["dispersion"]
        formula = formulas.pop("mean")
        merged: dict[str, Any] = {**to_part_options(formulas), **self._options, **options}
        return Method(formula, **merged)

    def _with_wald_test(self, hypothesis: str | Sequence[str]) -> Self:
        """The same model, with a Wald test in place of its own."""
        method = copy(self)
        method.wald = hypothesis
        method.null = method.gof = method.check = method.alternative = None
        method.interval, method.draws, method.stop_after = "wald", None, None
        return method

    def _list_targets(self, pilot: Drawn) -> list[Label]:
        if self.null:
            self.null._list_targets(pilot)  # so that its factors' levels are the pilot's too
        designs = self._model.dataset(pilot).designs
        return [(part, n) for part, design in designs.items() for n in design.coefficient_names]

    def _list_user_code(self) -> list[Any]:
        return [
            self._model.spec.family,
            self.gof,
            *[self.check] * bool(self.check),
            *(self.null._list_user_code() if self.null else []),
        ]

    def _analyse(self, drawn: Drawn, run: Run) -> Outcomes:
        if isinstance(self.by, str) and drawn.varies(self.by):
            return Outcomes.join([self._analyse(item, run) for item in drawn.split_chunks(1)])
        if self.null and drawn.present is not None:
            # Both models must lose the rows in which either misses a value.
            used = [item._model.dataset(drawn).weights > 0 for item in (self, self.null)]
            drawn = replace(drawn, among=used[0] & used[1])
        fits = self._model.fit(drawn, run.total_fit_count)
        coefficients = fits._results.coefficients
        se, df = coefficients.errors
        fields = {"estimate": coefficients.params, "se": se}
        if df is not None:
            fields["df"] = np.broadcast_to(df.reshape(len(df), -1), se.shape).astype(float)
        targets = {
            label: {name: values[:, j] for name, values in fields.items()}
            for j, label in enumerate(fits.labels)
        }
        if variances := coefficients.build_variance_reference():
            indices, reference = variances
            for j, label in enumerate(fits.labels[indices]):
                targets[label] |= {
                    name: values[:, j].astype(float) for name, values in reference._asdict().items()
                }
        if self.interval != "wald":
            bounds = self._compute_intervals(fits, run).to_numpy().reshape(len(fits), -1, 2)
            for j, label in enumerate(fits.labels):
                targets[label] |= dict(zip(("lower", "upper"), bounds[:, j].T))
                targets[label]["level"] = np.full(len(fits), self.level)
        if self.test:
            test = self._test(fits, drawn, run)
            targets["test", self.test] = {
                name: np.asarray(getattr(test, name), float) for name in ("statistic", "p_value")
            }
        return Outcomes(drawn.numbers.start, fits._results.estimates.status, targets, {})

    def _compute_intervals(self, fits: Fits, run: Run) -> pd.DataFrame:
        if self.interval == "profile":
            return fits.confint(self.level, "profile")
        assert self.draws
        refits = resampling.bootstrap(fits, self.draws, seed=run.method_seed, progress=False)
        return refits.confint(self.level, None if self.interval == "bootstrap" else self.interval)

    def _test(self, fits: Fits, drawn: Drawn, run: Run) -> resampling.Test:
        options: dict[str, Any] = {"alternative": self.alternative} if self.alternative else {}
        if self.wald is not None:
            return resampling.wald(fits, self.wald, **options)
        options |= {"seed": run.method_seed, "progress": False}
        if self.check:
            test = self.check(fits, self.draws, **options)
            return resampling.Test(np.nan * test.p_value, test.p_value, None, "check")
        options |= {"draws": self.draws, "stop_after": self.stop_after}
        if self.null:
            small = self.null._model.fit(drawn, run.total_fit_count)
            if fits.family.quasi:
                return _run_f_test(small, fits)
            return resampling.lrtest(small, fits, **options)
        assert self.gof
        by = np.asarray(drawn.columns[self.by][0]) if isinstance(self.by, str) else self.by
        return resampling.gof(fits, statistic=self.gof, by=by, top=self.top, **options)

    def _check_test(self) -> None:
        if not isinstance(self.null, Method | None):
            raise TypeError(f"null must be a Method, as in Method('y ~ 1'), not {self.null!r}.")
        tests = [self.wald, self.null, self.gof, self.check, self.null and self.null.test]
        if sum(test_result is not None for test_result in tests) > 1:
            raise ValueError("A method carries one test. Make another method for the other.")
        if (self.gof or self.check) and self.draws is None:
            raise ValueError(
                f"{self.test}= needs draws=, the bootstrap replicates of each test, as in 199."
            )
        if not (self.check is None or callable(self.check)):
            raise TypeError(f"check must be a function such as jc.check_fit, not {self.check!r}.")
        if self.alternative is not None:
            check_choice("alternative", self.alternative, ("two-sided", "greater", "less"))
            if self.test not in ("wald", "gof"):
                raise ValueError("alternative= belongs to wald= or gof=.")
        if not self.gof and (self.by is not None or self.top is not None):
            raise ValueError("by= and top= belong to gof='frequencies'.")
        if self.stop_after is not None:
            check_integer("stop_after", self.stop_after)
            if self.draws is None or not (self.null or self.gof):
                raise ValueError("stop_after= needs draws=, the most replicates of null= or gof=.")
        if self.draws is not None:
            check_integer("draws", self.draws)
            if self.test in (None, "wald") and self.interval in _ANALYTIC_INTERVALS:
                raise ValueError(
                    "draws= belongs to a test or interval. Give null=, gof= or interval= too."
                )
        if self.null:
            specs = self.null._model.spec, self._model.spec
            if not all(spec.family.quasi and spec.cov != "sandwich" for spec in specs):
                for spec in specs:
                    spec.require_model_based("lrtest")
        if self.draws:
            (self.null or self)._model.spec.require_simulable(self.test or "a bootstrap")

    def _check_interval(self) -> None:
        check_choice("interval", self.interval, (*_ANALYTIC_INTERVALS, *_BOOTSTRAP_INTERVALS))
        check_level(self.level)
        if self.interval == "wald" and self.level != 0.95:
            raise ValueError("Give the level of Wald intervals to the study's performance().")
        if self.interval == "profile":
            self._model.spec.require_model_based("a profile")
        if self.interval in _BOOTSTRAP_INTERVALS and self.draws is None:
            raise ValueError(f"interval={self.interval!r} needs draws=, as in 199.")

    def __repr__(self) -> str:
        test = f", with {self.test}" if self.test else ""
        return f"<Method: {self._model.spec.family.name}, {self._model.formulas['mean']}{test}>"


def _run_f_test(small: Fits, large: Fits) -> resampling.Test:
    """The fall in deviance for each parameter, over the larger model's scale."""
    resampling.check_same_rows(small._results, large._results)
    df = large.rank - small.rank
    if not (resampling.find_nesting(small._results, large._results) and (df > 0).any()):
        raise ValueError("For an F test, null= must be a smaller model nested in the method's.")
    statistic = ((small.deviance - large.deviance) / df.where(df > 0) / large.scale).clip(lower=0)
    p_value = scipy.special.fdtrc(df, large.df_resid, statistic)
    return resampling.Test(statistic, p_value, (df, large.df_resid), "F test of deviances")
