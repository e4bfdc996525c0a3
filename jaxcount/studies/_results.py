"""The outcomes of a study, and the tables made from them."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from .._choices import check_choice, check_integer, check_level
from .._entry_point import entry_point
from .._source import PACKAGE_PREFIXES
from ..design import check_size
from ..fitting import ConvergenceWarning
from ..inference import VarianceReference, compute_wald_table
from ..runtime import map_chunks
from ..solver import Status
from ._checkpoint import Checkpoint
from ._grid import Settings
from ._manifest import Analysis, Manifest
from ._outcomes import Label, Outcomes, format_label
from ._performance import COMPARISONS, MEASURES, Scores, compare, measure, score
from ._protocols import NO_TRUTH, AnyMethod, AnyScenario, Run, Truths, read_truths

_STATUSES = [status.name for status in Status]
_WALD = ("estimate", "se", "statistic", "p_value", "lower", "upper")
COLUMNS = (
    *("method", "part", "term", "replicate", "status", *_WALD, "truth", "truth_from", "error"),
    *(name + ending for name in (*MEASURES, *COMPARISONS) for ending in ("", "_mcse")),
    *("n_estimates", "n_tests", "replicates", *_STATUSES),
)


class Study:
    """The results of `study`.

    A pickled study is for the same version of jaxcount. A checkpoint is the lasting format.

    Attributes:
        seed: The seed that repeats the study.
        replicates: The number of replicates asked for in each cell.

    Examples:
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> len(jc.study(scenario, replicates=20, seed=1).estimates())
        20
    """

    def __init__(
        self,
        manifest: Manifest,
        chunks: list[list[Outcomes]],
        live: list[tuple[AnyScenario, AnyMethod]] | None = None,
    ) -> None:
        self.seed, self.replicates, self._analyses, _ = manifest
        self._chunks, self._live = [*map(_take_contiguous_chunks, chunks)], live

    @classmethod
    @entry_point
    def open(cls, checkpoint: str | os.PathLike[str], *, partial: bool = False) -> Self:
        """Read the results from a study's folder, without its code.

        Args:
            checkpoint: The folder.
            partial: Accept a study that has not finished, with the replicates that it has.

        Returns:
            The study, without the scenarios and methods that `sample` and `replay` need.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> result = jc.study(scenario, replicates=20, seed=1, checkpoint="run")
            >>> jc.Study.open("run").replicates
            20
        """
        directory = Checkpoint(checkpoint)
        if (manifest := directory.read_manifest()) is None:
            raise FileNotFoundError(f"There is no study in {str(checkpoint)!r}.")
        result = cls(
            manifest,
            [directory.load(analysis, manifest.replicates) for analysis in manifest.analyses],
        )
        done = sum(chunks[-1].numbers.stop for chunks in result._chunks if chunks)
        if done < (total := manifest.replicates * len(manifest.analyses)) and not (
            partial and done
        ):
            raise ValueError(
                f"The study in {str(checkpoint)!r} has {done:,} of its {total:,} fits. Repeat the "
                "call to finish it, or give partial=True to see those that there are."
            )
        return result

    @entry_point
    def performance(
        self,
        level: float = 0.95,
        *,
        truth: Mapping[Any, float] | Callable[..., Mapping[Any, float]] | None = None,
        versus: str | None = None,
        finite_only: bool = False,
    ) -> pd.DataFrame:
        """How well each method did, by the measures of Morris, White and Crowther (2019).

        Every replicate counts. An infinite estimate makes `bias` infinite, and `median_bias` is
        then the one to read. A replicate with no interval does not cover, and one with no p-value
        does not reject. Each measure has its Monte Carlo standard error, as in `bias_mcse`.

        Args:
            level: Of the Wald intervals. A test rejects if its p-value is at most `1 - level`.
            truth: True values by term or by `(part, term)`, in place of the scenario's. Or a
                function of the grid's names that returns them.
            versus: A method's name. Adds each row's paired differences from that method's row
                for the same cell and term, and `relative_precision` as a percentage gain.
            finite_only: Base each measure on the replicates with a finite estimate, and with the
                interval or p-value that it needs.

        Returns:
            A row for each cell, `method`, `part` and `term`, and one with the part `"test"` for a
            test. It has the `truth`; the measures `average`, `bias`, `median_bias`, `empirical_se`,
            `model_se`, `rmse`, `coverage`, `width`, `rejection`, `relative_bias`, `mse`,
            `model_se_error` and `unbiased_coverage`; and the count of each status.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> table = jc.study(scenario, replicates=20, seed=1).performance()
            >>> table[["term", "truth", "converged"]].to_numpy().tolist()
            [['Intercept', 1.0, 20]]
        """
        check_level(level)
        if versus is not None:
            check_choice("method", versus, self._methods)
        rows: list[dict[str, Any]] = []
        named: Truths = {}
        for settings, cell in groupby(self._iterate_outcomes(), key=lambda pair: pair[0].settings):
            declared = truth(**settings) if callable(truth) else truth
            named |= (declared_truths := read_truths({} if declared is None else declared, "given"))
            rows += _measure_cell(list(cell), declared_truths, level, versus, finite_only)
        terms = dict.fromkeys(format_label((row["part"], row["term"])) for row in rows)
        for label in (label for label in named if format_label(label) not in terms):
            check_choice("term in truth=", format_label(label), terms)
        return pd.DataFrame(rows)

    @entry_point
    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """What each method found in each replicate.

        Args:
            level: The coverage of the Wald intervals.

        Returns:
            The columns of `Fits.table`, for each cell, `method`, `part`, `term` and `replicate`.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> jc.study(scenario, replicates=3, seed=1).estimates()["replicate"].tolist()
            [0, 1, 2]
        """
        check_level(level)
        rows = sum(len(c.status) * len(c.targets) for chunks in self._chunks for c in chunks)
        check_size("the table of estimates", rows * (len(self._analyses[0].settings) + 11))
        headings, blocks = [], list[dict[str, Any]]()
        for analysis, outcomes in self._iterate_outcomes():
            status = outcomes.status
            missing = dict.fromkeys(_WALD, np.full(len(status), np.nan))
            for label, columns in _collect_term_columns(analysis, outcomes, level):
                headings.append(_build_heading(analysis, label))
                blocks.append(
                    {"replicate": outcomes.numbers, **missing, **columns, "status": status}
                )
        lengths = [len(block["status"]) for block in blocks]
        table = pd.DataFrame(headings).take(np.repeat(np.arange(len(blocks)), lengths))
        table = table.reset_index(drop=True)
        for name in blocks[0]:
            table[name] = np.concatenate([block[name] for block in blocks])
        return table.assign(status=pd.Categorical.from_codes(table["status"], _STATUSES))

    def errors(self) -> pd.DataFrame:
        """The exceptions that methods raised, which `replay` raises again.

        Returns:
            A row for each cell, `method` and `replicate` that raised, with the `error` as text.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> jc.study(scenario, replicates=3, seed=1).errors().empty
            True
        """
        rows = [
            analysis.settings | {"method": analysis.method, "replicate": number, "error": message}
            for analysis, chunks in zip(self._analyses, self._chunks)
            for chunk in chunks
            for number, message in chunk.errors.items()
        ]
        return pd.DataFrame(
            rows, columns=[*self._analyses[0].settings, "method", "replicate", "error"]
        )

    def sample(self, replicate: int, /, **settings: Any) -> pd.DataFrame:
        """The data of one replicate.

        Args:
            replicate: Its number, from 0.
            settings: Values of the grid that name its cell.

        Returns:
            The response and the covariates, as the methods saw them.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> result = jc.study(scenario, grid={"n": [10, 30]}, replicates=3, seed=1)
            >>> result.sample(2, n=10).shape
            (10, 1)
        """
        scenario, _ = self._find(replicate, settings, self._analyses[0].method)
        return scenario.sample(seed=self.seed, replicate=replicate)

    def replay(self, replicate: int, /, method: str | None = None, **settings: Any) -> pd.DataFrame:
        """Run a method on one replicate again, so that any error is raised with its traceback.

        Args:
            replicate: Its number, from 0.
            method: The method's name, if there are several.
            settings: Values of the grid that name its cell.

        Returns:
            What the method gave, with a row for each `(part, term)`.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> jc.study(scenario, replicates=3, seed=1).replay(2).index.tolist()
            [('mean', 'Intercept')]
        """
        methods = self._methods
        name = methods[0] if method is None and len(methods) == 1 else str(method)
        check_choice("method", name, methods)
        scenario, selected = self._find(replicate, settings, name)

        def analyse(numbers: range) -> Outcomes:
            return selected._analyse(
                scenario._draw(self.seed, numbers), Run(scenario, self.seed, 1)
            )

        [outcomes] = map_chunks(analyse, [range(replicate, replicate + 1)])
        rows = {k: {n: v.item() for n, v in value.items()} for k, value in outcomes.targets.items()}
        labels = pd.MultiIndex.from_tuples(rows, names=["part", "term"])
        return pd.DataFrame(rows.values(), labels)

    @property
    def _methods(self) -> list[str]:
        return list(dict.fromkeys(analysis.method for analysis in self._analyses))

    def _iterate_outcomes(self) -> Iterator[tuple[Analysis, Outcomes]]:
        for analysis, chunks in zip(self._analyses, self._chunks):
            if chunks:
                yield analysis, Outcomes.join(chunks)

    def _find(
        self, replicate: int, settings: Settings, method: str
    ) -> tuple[AnyScenario, AnyMethod]:
        if self._live is None:
            raise ValueError(
                "A folder holds no scenarios. Build the cell's, and call its "
                f"sample(seed={self.seed}, replicate={replicate})."
            )
        check_integer("replicate", replicate, 0)
        if replicate >= self.replicates:
            raise ValueError(
                f"The replicates run from 0 to {self.replicates - 1}, not {replicate}."
            )
        matches = [
            pair
            for analysis, pair in zip(self._analyses, self._live)
            if analysis.method == method and settings.items() <= analysis.settings.items()
        ]
        if len(matches) != 1:
            example = self._analyses[0].settings
            raise ValueError(
                f"{settings} matches {len(matches)} cells. Name one, such as {example}."
            )
        return matches[0]

    def __repr__(self) -> str:
        methods = self._methods
        cells = len(self._analyses) // len(methods)
        return (
            f"<Study: {cells:,} x {self.replicates:,} replicates of {methods}; see performance()>"
        )


def warn_of_failures(result: Study) -> None:
    statuses = (chunk.status for chunks in result._chunks for chunk in chunks)
    if failed := sum(np.count_nonzero(status == Status.failed) for status in statuses):
        total, errors = result.replicates * len(result._analyses), result.errors()
        message = f"{failed} of {total} fits failed. They are kept, with the status 'failed'."
        if len(errors):
            message += (
                f" In {len(errors)} the method raised, first {errors['method'][0]!r} on replicate "
                f"{errors['replicate'][0]}: {errors['error'][0]}. "
                "See a study's errors() and replay()."
            )
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=PACKAGE_PREFIXES)


def _take_contiguous_chunks(chunks: list[Outcomes]) -> list[Outcomes]:
    """The chunks from replicate 0 up to the first gap."""
    run: list[Outcomes] = []
    for chunk in sorted(chunks, key=lambda item: item.first):
        if chunk.first == (run[-1].numbers.stop if run else 0):
            run.append(chunk)
    return run


def _build_heading(analysis: Analysis, label: Label) -> dict[str, Any]:
    return analysis.settings | {"method": analysis.method, "part": label[0], "term": label[1]}


def _collect_term_columns(
    analysis: Analysis, outcomes: Outcomes, level: float
) -> Iterator[tuple[Label, dict[str, np.ndarray]]]:
    """The columns that each target has, or that follow from those."""
    targets = outcomes.targets or {label: {} for label in analysis.truth or [("", "")]}
    for label, fields in targets.items():
        if (mismatches := np.abs(fields.get("level", np.empty(0)) - level) > 1e-12).any():
            raise ValueError(
                f"The method {analysis.method!r} computed its intervals at level="
                f"{fields['level'][mismatches][0]}, not {level}. Give that level here."
            )
        if {"estimate", "se"} <= fields.keys():
            fields = _compute_wald_columns(fields, level) | fields
        elif ("lower" in fields) != ("upper" in fields):  # a one-sided interval
            is_infinite = np.full(len(outcomes.status), np.inf)
            fields = {"lower": -is_infinite, "upper": is_infinite} | fields
        yield label, {name: fields[name] for name in _WALD if name in fields}


def _compute_wald_columns(fields: dict[str, np.ndarray], level: float) -> dict[str, np.ndarray]:
    columns = compute_wald_table(fields["estimate"], fields["se"], level, fields.get("df"))
    # Chunks of earlier formats have no reference, and one study has one kind of interval.
    if np.isfinite(fields.get("variance_power", np.nan)).all():
        reference = VarianceReference(*(fields[name] for name in VarianceReference._fields))
        columns["lower"], columns["upper"] = reference.widen_wald(
            fields["estimate"], columns["lower"], columns["upper"], level
        )
    return columns


def _measure_cell(
    cell: list[tuple[Analysis, Outcomes]],
    declared_truths: Truths,
    level: float,
    versus: str | None,
    finite_only: bool,
) -> list[dict[str, Any]]:
    scores: dict[tuple[str, Label], Scores] = {}
    headings, counts = [], []
    for analysis, outcomes in cell:
        statuses = dict(zip(_STATUSES, np.bincount(outcomes.status, minlength=len(Status))))
        truths, missing = analysis.truth | declared_truths, np.full(len(outcomes.status), np.nan)
        for label, columns in _collect_term_columns(analysis, outcomes, level):
            value, source = truths.get(label, NO_TRUTH)
            columns = {"estimate": missing} | columns
            scores[analysis.method, label] = score(columns, value, level, finite_only)
            headings.append(
                _build_heading(analysis, label) | {"truth": value, "truth_from": source}
            )
            counts.append(
                {
                    "n_estimates": np.isfinite(columns["estimate"]).sum(),
                    "n_tests": (~np.isnan(columns.get("p_value", missing))).sum(),
                    "replicates": len(missing),
                    **statuses,
                }
            )
    return [
        heading
        | measure(method_scores)
        | ({} if versus is None else compare(method_scores, scores.get((versus, label))))
        | count
        for ((_, label), method_scores), heading, count in zip(scores.items(), headings, counts)
    ]
