"""Encode a formula on the replicates of a table, so that each gets the design it would alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ._design import Design
from ._encoder import Encoder
from ._formula import Formula
from ._frames import Columns
from ._groups import Groups
from ._random import RandomEncoder, build_random_design
from ._random_formula import RandomTerm
from ._table import Table, share_if_equal


def encode_replicates(encoder: Encoder, columns: Columns, table: Table) -> Design:
    """Return the design of every replicate, with no batch axis if they share its columns.

    The factors' levels are those of all the replicates together.
    """
    if isinstance(encoder, RandomEncoder):
        return _encode_random_effects(encoder, columns, table)
    columns = _select_inputs(encoder.formula, columns)
    if table.is_shared(columns):
        return encoder.encode(columns, table.index)
    stacked = encoder.encode(*table.align(columns), replicate_count=table.replicate_count)
    shape = table.replicate_count, len(table.index)
    design = Design(
        stacked.matrix.reshape(*shape, len(stacked.terms)),
        stacked.offset.reshape(shape) if encoder.formula.offsets else np.zeros(shape[1]),
        stacked.terms,
        factor=stacked.factor and stacked.factor.with_codes(stacked.factor.codes.reshape(shape)),
    )
    if _depends_on_other_replicates(encoder, columns, table, design):
        designs = [_encode_alone(encoder, columns, table, i) for i in range(shape[0])]
        design = _stack_designs(designs, has_offset=bool(encoder.formula.offsets))
    factor = design.factor and design.factor.with_codes(share_if_equal(design.factor.codes))
    return replace(design, factor=factor)


def _select_inputs(formula: Formula, columns: Columns) -> Columns:
    return {name: columns[name] for variable in formula.variables for name in variable.inputs}


def _depends_on_other_replicates(
    encoder: Encoder, columns: Columns, table: Table, design: Design
) -> bool:
    """Whether the `design` of the stacked rows differs from that of each replicate alone."""
    if any(encoder.states.values()) or encoder.relations.relations:
        return True
    if not any(variable.code for variable in encoder.formula.variables):
        return False
    for replicate in (0, table.replicate_count - 1):
        expected = _encode_alone(encoder, columns, table, replicate)
        actual = design.select_fits(replicate)
        pairs = [(expected.matrix, actual.matrix), (expected.offset, actual.offset)]
        if expected.factor and actual.factor:
            pairs.append((expected.factor.codes, actual.factor.codes))
        if not all(np.array_equal(*pair) for pair in pairs):
            return True
    return False


def _encode_alone(encoder: Encoder, columns: Columns, table: Table, replicate: int) -> Design:
    """Encode one replicate without its padding, which then repeats the first row."""
    mask = np.ones(len(table.index), bool) if table.present is None else table.present[replicate]
    rows = np.flatnonzero(mask) if mask.any() else np.zeros(1, int)
    design = encoder.copy_without_state().encode(
        table.select_replicate(columns, replicate, rows), table.index[rows]
    )
    return design.rows(np.where(mask, mask.cumsum() - 1, 0))


def _stack_designs(designs: list[Design], has_offset: bool) -> Design:
    first, codes = designs[0], [design.factor.codes for design in designs if design.factor]
    return Design(
        np.stack([design.matrix for design in designs]),
        np.stack([design.offset for design in designs]) if has_offset else first.offset,
        first.terms,
        factor=first.factor and first.factor.with_codes(np.stack(codes)),
    )


def _encode_random_effects(encoder: RandomEncoder, columns: Columns, table: Table) -> Design:
    def encode_effects(formula: Formula) -> Design:
        return encode_replicates(encoder.build_effects_encoder(formula), columns, table)

    def encode_groups(term: RandomTerm) -> Groups:
        inputs, index = table.align(_select_inputs(Formula((term.group,)), columns))
        groups = encoder.encode_groups(term, inputs, index).map_rows(table.unstack, np.asarray)
        if groups.codes.ndim == 1:
            return groups
        # Each replicate has its own groups, which are known only by their ranks.
        encoder.groups[term.name] = groups.labels[:0]
        return groups.renumber(
            pd.DataFrame(groups.codes).rank(axis=1, method="dense").to_numpy(int) - 1
        )

    return build_random_design(encoder.formula, encode_effects, encode_groups)
