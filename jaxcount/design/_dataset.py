"""The checked arrays of a model, and the same arrays for other rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxcount._choices import check_choice

from ._absorbed import AbsorbedFactor, allows_dummies
from ._alignment import check_row_labels
from ._crossed import AbsorbedFactors
from ._design import Design, read_new_matrix
from ._encoder import Encoder
from ._expressions import Expression
from ._frames import (
    Columns,
    as_frame,
    find_column,
    find_incomplete_rows,
    is_numeric_column,
    plain,
    take_rows,
    with_categories_of,
)
from ._groups import RandomDesign
from ._limits import MAX_DESIGN_CELLS, MAX_DESIGN_COLUMNS, check_design_size, is_design_allowed
from ._options import check_option, compute_total_offset, given, read_labels, read_option
from ._random import RandomEncoder
from ._random_formula import RandomFormula, RandomTerm
from ._rows import get_first_index, reject_rows
from ._single_precision import LinearRelations
from ._smooths import Smooth, find_smooths
from ._sparse import SparseResponses
from ._table import share_if_equal


@dataclass(frozen=True)
class Origin:
    """How a data set was made, which is what it takes to make it again on other rows."""

    index: pd.Index  # before any rows were dropped
    kept: np.ndarray
    encoders: dict[str, Encoder] = field(default_factory=dict)  # parts not given as matrices
    # Offset, exposure and trials, each as a column name, a number or an array of the kept rows.
    options: dict[str, Any] = field(default_factory=dict)
    steps: Columns = field(default_factory=dict)  # from the whole table, on the kept rows
    #: Those of the parts that were given as matrices.
    relations: dict[str, LinearRelations] = field(default_factory=dict)
    #: The columns of the table that the model reads. `None` if the frame has no others.
    used_columns: tuple[str, ...] | None = None

    def select_used_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = self.used_columns
        return frame if names is None else frame.loc[:, frame.columns.isin(names)]


@dataclass(frozen=True)
class Dataset:
    """A response of shape (n,), or a batch of shape (B, n), with a design for each part.

    In a batch, the weights, trials and cluster codes are (n,) or (B, n), and the response may be
    `SparseResponses`.
    """

    response: np.ndarray
    response_name: str
    designs: dict[str, Design]
    weights: np.ndarray
    trials: np.ndarray | None
    cluster: np.ndarray | None
    index: pd.Index
    dropped: int
    labels: pd.Index | None
    frame: pd.DataFrame | None
    formulas: dict[str, str]
    has_exposure: bool
    origin: Origin = field(repr=False)
    #: The (n,) codes of a second way of clustering.
    crossed: np.ndarray | None = field(default=None, kw_only=True)
    #: For Newey and West's sandwich, any `time` steps and `group` codes, (n,) or (B, n).
    series: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    #: The count at which each row is censored, with the shape of `response`.
    limits: np.ndarray | None = field(default=None, kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the columns that the model does not use, which may be private."""
        frame = None if self.frame is None else self.origin.select_used_columns(self.frame)
        return vars(self) | {"frame": frame}

    @property
    def variables(self) -> dict[str, tuple[str, ...]]:
        """The frame's columns that each part's formula uses."""
        used = {part: encoder.formula.columns for part, encoder in self.origin.encoders.items()}
        return {part: used.get(part, ()) for part in self.designs}

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.response, SparseResponses)

    def has_response_of(self, other: Dataset) -> bool:
        a, b = self.response, other.response
        if isinstance(a, SparseResponses) and isinstance(b, SparseResponses):
            return a.shape == b.shape and not (a.matrix != b.matrix).nnz
        return a.shape == b.shape and np.array_equal(a, b)

    @property
    def random(self) -> RandomDesign | None:
        """The design of the random effects, if there are any."""
        design = self.designs.get("random")
        return design if isinstance(design, RandomDesign) else None

    @property
    def factor(self) -> AbsorbedFactor | None:
        """Any factor of the mean that has no dummies."""
        return self.designs["mean"].factor

    @property
    def crossed_columns(self) -> tuple[str, ...]:
        """The frame's columns that are absorbed together, and so have no coefficients."""
        return self.factor.columns if isinstance(self.factor, AbsorbedFactors) else ()

    @cached_property
    def smooths(self) -> list[Smooth]:
        """The penalised curves of the formulas."""
        formulas = [encoder.formula for encoder in self.origin.encoders.values()]
        if not any(x.is_smooth for formula in formulas for x in formula.expressions):
            return []
        return find_smooths([(p, term) for p, x in self.designs.items() for term in x.terms])

    @property
    def could_have_dummies(self) -> bool:
        """Whether `with_dummies` would be within the limits on a design."""
        assert self.factor
        column_count = len(self.designs["mean"].terms)
        return allows_dummies(len(self.index), len(self.factor.levels), column_count)

    def with_dummies(self, purpose: str) -> Dataset:
        """The same data with a column for each level of the absorbed factor."""
        assert self.factor
        if not self.could_have_dummies:
            raise ValueError(
                f"Too large: {purpose} needs a column for each of the {len(self.factor.levels):,} "
                f"levels of {self.factor.name!r}, and the limits are {MAX_DESIGN_COLUMNS:,} "
                f"columns and {MAX_DESIGN_CELLS:,} cells. Do without it, or pool rare levels."
            )
        if isinstance(self.factor, AbsorbedFactors):
            data = self.drop_crossed_factors(purpose)
            return data.with_dummies(purpose) if data.factor else data
        encoder = self.origin.encoders["mean"].copy_with_dummies(self.factor)
        origin = replace(self.origin, encoders=self.origin.encoders | {"mean": encoder})
        designs = self.designs | {"mean": self.designs["mean"].with_dummies()}
        return replace(self, designs=designs, origin=origin)

    def drop_crossed_factors(self, purpose: str) -> Dataset:
        """Return the same data with one absorbed factor at most."""
        assert isinstance(self.factor, AbsorbedFactors)
        if not is_design_allowed(len(self.index), self.factor.dummy_count):
            raise ValueError(
                f"Too large: {purpose} cannot absorb several factors, and {self.factor.name} would "
                f"need {self.factor.dummy_count:,} columns or more. Do without it."
            )
        encoder = replace(self.origin.encoders["mean"], widths={}, may_cross=False, crossed={})
        mean = encoder.encode(self._complete_columns(encoder)[0], self.index)
        designs = self.designs | {"mean": replace(mean, offset=self.designs["mean"].offset)}
        origin = replace(self.origin, encoders=self.origin.encoders | {"mean": encoder})
        return replace(self, designs=designs, origin=origin).centre_within_levels()

    def centre_within_levels(self) -> Dataset:
        """Return newly built data with the mean's columns centred within a single large factor."""
        if type(self.factor) is not AbsorbedFactor:
            return self
        mean = self.designs["mean"]
        factor = self.factor.compute_centres(mean.matrix, share_if_equal(self.weights > 0))
        return replace(self, designs=self.designs | {"mean": mean.centre_like(factor)})

    @property
    def random_terms(self) -> tuple[RandomTerm, ...]:
        formula = self.random and self.origin.encoders["random"].formula
        return formula.random if isinstance(formula, RandomFormula) else ()

    @property
    def grouping_columns(self) -> list[str]:
        """The frame's columns that do nothing but group the rows for random effects."""
        formulas = [encoder.formula for encoder in self.origin.encoders.values()]
        terms = self.random_terms
        others = [item for item in formulas if not isinstance(item, RandomFormula)]
        used = {name for item in (*others, *(t.effects for t in terms)) for name in item.columns}
        names = (name for term in terms for item in term.group for name in item.columns)
        return [name for name in dict.fromkeys(names) if name not in used]

    @property
    def has_offset(self) -> bool:
        """Whether the mean has an offset besides any exposure."""
        encoder = self.origin.encoders.get("mean")
        return "offset" in self.origin.options or bool(encoder and encoder.formula.offsets)

    def encode_new_rows(
        self, new: Any, *, offset: Any = None, exposure: Any = None, trials: Any = None
    ) -> Dataset:
        """The same columns for new rows. Rows with missing values stay, and hold NaN."""
        specs = given(offset=offset, exposure=exposure, trials=trials)
        for option, spec in self.origin.options.items():
            if isinstance(spec, np.ndarray) and option not in specs:
                raise ValueError(
                    f"The model was given {option} as an array, which belongs to its own rows. "
                    f"Give {option}= for the new rows too."
                )
        frame = None if self.frame is None else as_frame(new).copy()
        matrices, index = self._read_matrices(new) if frame is None else ({}, frame.index)
        _reject_dependent(self.dependent_on_rows)
        placeholder = replace(
            self,
            response=np.full(len(index), np.nan),
            weights=np.ones(len(index)),
            cluster=None,
            crossed=None,
            series={},
            index=index,
            dropped=0,
            labels=None,
            origin=replace(self.origin, index=index, kept=np.ones(len(index), bool), steps={}),
        )
        rebuilt = placeholder._rebuild(frame, matrices, self.origin.options | specs)
        # A way of filling gaps shows itself only where there are some.
        if self.origin.steps:
            _reject_dependent(rebuilt.dependent_on_rows)
        return rebuilt

    def with_values(self, variable: str, values: Any) -> Dataset:
        """The same rows with one column of the frame replaced by a scalar or an array."""
        if self.frame is None:
            raise ValueError(f"Cannot vary {variable!r}: the model was not given a data frame.")
        check_row_labels(variable, values, self.index)
        frame = self.frame.copy()
        header = find_column(variable, frame.columns.tolist())
        _reject_dependent(
            [expression for expression in self.dependent_on_rows if header in expression.columns]
        )
        frame[header] = values
        stale = {
            step.name
            for encoder in self.origin.encoders.values()
            for expression in encoder.formula.variables
            for step in expression.steps
            if header in expression.columns
        }
        steps = {name: column for name, column in self.origin.steps.items() if name not in stale}
        matrices = {
            part: replace(design, offset=np.zeros(len(frame)))
            for part, design in self.designs.items()
            if part not in self.origin.encoders
        }
        varied = replace(self, origin=replace(self.origin, steps=steps))
        return varied._rebuild(frame, matrices, self.origin.options)

    def column(self, spec: Any, option: str) -> pd.Series:
        """A column name, or an array for the kept or the original rows, on the kept rows."""
        if np.shape(spec) == self.origin.kept.shape:
            values = read_labels(option, spec, None, self.origin.index).iloc[self.origin.kept]
        else:
            values = read_labels(option, spec, self.frame, self.index)
        missing = values.isna().to_numpy()
        reject_rows(
            f"{option} is missing", self.index, missing, "Fill them in, or fit without them."
        )
        return _as_labels(values)

    def present(self, variable: str) -> pd.Series:
        """The values of a column that are not missing, labelled by their positions."""
        column = read_labels(variable, variable, self.frame, self.index)
        return _as_labels(column.reset_index(drop=True).dropna())

    def levels(self, variable: str) -> list[Any]:
        """The values of a column that is used as a factor or holds 0 and 1, reference first."""
        column = self.present(variable)
        values = column.drop_duplicates().sort_values().tolist()
        for encoder in self.origin.encoders.values():
            for expression in encoder.formula.expressions:
                fitted_values = encoder.levels.get(expression.name)
                if (
                    expression.columns == (variable,)
                    and fitted_values
                    and len(fitted_values) == len(values)
                ):
                    if set(fitted_values) != set(values):
                        return values
                    if expression.name in encoder.absorbed:
                        return list(fitted_values)
                    # Treatment('b') keeps the levels' order, and shows in the terms' names.
                    terms = " ".join(t for design in self.designs.values() for t in design.terms)
                    return sorted(
                        fitted_values, key=lambda level: f"{expression.name}[T.{level}]" in terms
                    )
        is_scale = is_numeric_column(column) or column.dtype.kind in "mM"
        return [] if is_scale and values != [0, 1] else values

    def select_fits(self, i: int | np.ndarray) -> Dataset:
        """The data set of response `i` of a batch."""
        options = {
            option: spec[i] if np.ndim(spec) == 2 else spec
            for option, spec in self.origin.options.items()
        }
        return replace(
            self,
            response=self.response[i],
            designs={part: design.select_fits(i) for part, design in self.designs.items()},
            weights=self.weights[i] if self.weights.ndim == 2 else self.weights,
            trials=self.trials if self.trials is None or self.trials.ndim < 2 else self.trials[i],
            cluster=self.select_clusters(i),
            series=self.select_series(i),
            limits=self.limits if self.limits is None or self.limits.ndim < 2 else self.limits[i],
            labels=None,
            origin=replace(self.origin, options=options),
        )

    def select_clusters(self, batch_indices: int | slice | np.ndarray) -> np.ndarray | None:
        """The cluster codes of some responses of a batch."""
        is_shared = self.cluster is None or self.cluster.ndim == 1
        return self.cluster if is_shared else np.asarray(self.cluster)[batch_indices]

    def select_series(self, indices: int | slice | np.ndarray) -> dict[str, np.ndarray]:
        """Return the `series` of some responses of a batch."""
        return {n: codes[indices] if codes.ndim == 2 else codes for n, codes in self.series.items()}

    def unweighted(self) -> Dataset:
        """The same data with each row repeated as often as its weight says."""
        if (self.weights == 1).all():
            return self
        reject_rows(
            "The weights are not whole numbers",
            self.index,
            self.weights % 1 != 0,
            "Weights count repeated rows, so only whole ones can be simulated.",
        )
        columns = sum(len(design.terms) for design in self.designs.values())
        check_design_size("the design with its weights expanded", int(self.weights.sum()), columns)
        rows = np.repeat(np.arange(len(self.index)), self.weights.astype(int))
        return replace(self.rows(rows), weights=np.ones(len(rows)))

    def with_weights(self, spec: Any) -> Dataset:
        """The same rows with other weights: a column name, a number or an array."""
        weights = read_option("weights", spec, self.frame, self.index).astype(float)
        check_option("weights", spec, weights, self.index)
        return replace(self, weights=weights)

    def rows(self, rows: np.ndarray) -> Dataset:
        """The rows at these positions, which may repeat."""
        options = {
            option: spec[..., rows] if isinstance(spec, np.ndarray) else spec
            for option, spec in self.origin.options.items()
        }
        index, kept = self.index[rows], np.ones(len(rows), bool)
        return replace(
            self,
            response=np.asarray(self.response)[..., rows],
            designs={part: design.rows(rows) for part, design in self.designs.items()},
            weights=self.weights[..., rows],
            trials=None if self.trials is None else self.trials[..., rows],
            limits=None if self.limits is None else self.limits[..., rows],
            cluster=None if self.cluster is None else self.cluster[..., rows],
            crossed=None if self.crossed is None else self.crossed[rows],
            series={name: codes[..., rows] for name, codes in self.series.items()},
            index=index,
            frame=None if self.frame is None else self.frame.take(rows),
            origin=replace(
                self.origin,
                index=index,
                kept=kept,
                options=options,
                steps=take_rows(self.origin.steps, rows),
            ),
        )

    def with_groups(self, codes: list[np.ndarray]) -> Dataset:
        """Return the data with each grouping's `codes` replaced. No new row is in these groups."""
        assert self.random
        groupings = [
            groups.renumber(new_codes) for groups, new_codes in zip(self.random.groupings, codes)
        ]
        encoder = self.origin.encoders["random"]
        assert isinstance(encoder, RandomEncoder)
        unknown = {groups.name: groups.labels[:0] for groups in self.random.groupings}
        encoders = self.origin.encoders | {"random": replace(encoder, groups=unknown)}
        designs = self.designs | {"random": RandomDesign.of(groupings)}
        return replace(self, designs=designs, origin=replace(self.origin, encoders=encoders))

    @cached_property
    def dependent_on_rows(self) -> list[Expression]:
        """The expressions whose value in a row changes with the other rows, as a rank does."""
        return [
            expression
            for encoder in self.origin.encoders.values()
            if any(variable.code for variable in encoder.formula.variables)
            for expression in encoder.dependent_on_rows(self._complete_columns(encoder)[0])
        ]

    def _complete_columns(self, encoder: Encoder) -> tuple[Columns, np.ndarray]:
        """What a formula reads, on the rows that have all of it, and a mask of those rows."""
        columns = {} if self.frame is None else encoder.read(self.frame, self.origin.steps)
        required = (columns[name] for name in encoder.formula.required)
        complete = ~find_incomplete_rows(required, len(self.index))
        return columns if complete.all() else take_rows(columns, complete), complete

    def _read_matrices(self, new: Any) -> tuple[dict[str, Design], pd.Index]:
        if isinstance(new, tuple) and len(new) > len(self.designs):
            raise ValueError(f"Expected at most a matrix for each of {list(self.designs)}.")
        if not isinstance(new, Mapping):
            new = dict(zip(self.designs, new if isinstance(new, tuple) else (new,)))
        inputs = {part: values for part, values in new.items() if values is not None}
        matrices = {}
        for part, values in inputs.items():
            check_choice("part", part, self.designs)
            matrices[part] = read_new_matrix(part, values, self.designs[part].terms)
            if relations := self.origin.relations.get(part):
                matrices[part].restore_relations(relations)
        lengths = {len(design.matrix) for design in matrices.values()}
        if len(lengths) != 1:
            raise ValueError(f"The new matrices need one number of rows, not {sorted(lengths)}.")
        index = get_first_index(list(inputs.values()), lengths.pop())
        for part, design in matrices.items():
            check_row_labels(f"the new {part} matrix", inputs[part], index)
            infinite = np.isinf(design.matrix).any(axis=1)
            reject_rows(f"The new {part} matrix is infinite", index, infinite, "Correct them.")
        return matrices, index

    def _rebuild(
        self, frame: pd.DataFrame | None, matrices: dict[str, Design], specs: dict[str, Any]
    ) -> Dataset:
        options = {}
        for option, spec in specs.items():
            options[option] = read_option(option, spec, frame, self.index, self.labels).astype(
                float
            )
            check_option(option, spec, options[option], self.index, self.labels)
        if self.frame is not None and frame is not None:
            formulas = [encoder.formula for encoder in self.origin.encoders.values()]
            in_code = {
                n
                for f in formulas
                for variable in f.variables
                if variable.code
                for n in variable.columns
            }
            frame = with_categories_of(self.frame, frame, in_code)
        moved = replace(self, frame=frame)
        designs = {part: matrices.get(part) or moved._encode(part) for part in self.designs}
        designs["mean"] = designs["mean"].shifted(compute_total_offset(options))
        return replace(
            self,
            designs=designs,
            trials=options.get("trials"),
            limits=None,
            frame=frame,
            has_exposure="exposure" in options,
            origin=replace(self.origin, options=select_reusable_options(specs, options)),
        )

    def _encode(self, part: str) -> Design:
        if part not in self.origin.encoders:
            raise ValueError(
                f"The {part} part was given as a matrix, so new rows need one too. After a fit "
                f"to arrays, give a tuple or dict of matrices for {list(self.designs)}."
            )
        encoder, terms, rows = self.origin.encoders[part], self.designs[part].terms, len(self.index)
        columns, complete = self._complete_columns(encoder)
        fitted = self.designs[part]
        if rows and complete.all():
            return encoder.encode(columns, self.index).centre_like(fitted.factor)
        if isinstance(fitted, RandomDesign):
            partial_design = (
                encoder.encode(columns, self.index[complete]) if complete.any() else None
            )
            return (
                partial_design
                if isinstance(partial_design, RandomDesign)
                else fitted.select_fits(0)
            ).among(complete)
        factor = fitted.factor and fitted.factor.with_blank_codes(rows)
        gaps = np.full((rows, len(terms)), np.nan), np.full(rows, np.nan)
        design = Design(*gaps, terms, factor=factor)
        if complete.any():
            fitted_values = encoder.encode(columns, self.index[complete])
            design.matrix[complete], design.offset[complete] = (
                fitted_values.matrix,
                fitted_values.offset,
            )
            if factor and fitted_values.factor:
                factor.codes[..., complete] = fitted_values.factor.codes
        return design.centre_like(fitted.factor)


def _as_labels(values: pd.Series) -> pd.Series:
    """A copy with a plain dtype, in which integers stay integers."""
    values = values.infer_objects()
    return (values if values.dtype.kind in "iu" else plain(values)).set_axis(values.index).copy()


def _reject_dependent(expressions: list[Expression]) -> None:
    if expressions:
        raise ValueError(
            f"{expressions[0].name} gives a row a value that depends on the other rows, so it has "
            "none for a new or changed row. Work it out as a column of the table, fit with that "
            "column, and give the new rows their own."
        )


def select_reusable_options(specs: dict[str, Any], values: dict[str, np.ndarray]) -> dict[str, Any]:
    """Names and numbers as they were given, since they suit any rows, and arrays as checked."""
    return {
        option: specs[option] if np.isscalar(specs[option]) else array
        for option, array in values.items()
        if option != "weights"
    }
