"""One fitted model."""

import numpy as np
import pandas as pd

from .._choices import check_integer
from .._entry_point import entry_point
from ..design import check_size
from ..solver import Status
from ._base import BaseFit
from ._simulator import Simulator, choose_seed
from ._summary import Summary, summarise


class Fit(BaseFit[float, pd.Series]):
    """A fitted regression. Parameters are labelled `(part, term)`.

    Where a method takes `new`, it is a table of other rows, or after `fit_arrays` a matrix or a
    tuple of one for each part. `offset`, `exposure` and `trials` are needed for those rows only
    if the fit was given them as arrays. So are precision `weights`, for what has a variance.

    A pickled fit is for the same version of jaxcount. It holds only the columns that the model
    uses, so give `update` any others with `data=`. To keep a fit for longer, use `save_fit`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> fit.params["mean"].round(2).to_dict()
        {'Intercept': 0.24, 'field[T.Rookery]': 0.58}
    """

    @property
    def status(self) -> str:
        """`"converged"`, `"boundary"`, `"separated"` or `"failed"`."""
        return Status(int(self._results.estimates.status)).name

    @property
    def aliased(self) -> list[tuple[str, str]]:
        """The terms that earlier ones explain, which are left out."""
        return list(self.labels[self._results.coefficients.aliased])

    @entry_point
    def summary(self) -> Summary:
        """The model, its coefficients and its measures of fit.

        Returns:
            An object for `print` or a notebook. For the numbers, use `table`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> str(fit.summary()).split()[:2]
            ['Family', 'poisson']
        """
        return summarise(self, self.status)

    @entry_point
    def simulate(self, draws: int, *, seed: int | None = None) -> np.ndarray:
        """Draw responses from the fitted model, with new random effects if it has any.

        Args:
            draws: The number of responses.
            seed: Repeats them. They are those that a parametric `bootstrap` with this seed refits.

        Returns:
            A (draws, n) array. A row of frequency w has w columns.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
            >>> fit.simulate(5, seed=1).shape
            (5, 80)
        """
        check_integer("draws", draws)
        check_size("the simulated responses", draws * int(self._results.weighting.counts.sum()))
        return Simulator.build(self._results, choose_seed(seed)).responses(range(draws))

    def __repr__(self) -> str:
        rows = len(self._results.data.index)
        return f"<Fit: {self.family.name}, {rows:,} rows, {self.status}; see summary()>"
