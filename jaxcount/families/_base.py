"""What the engine needs to know about a distribution, and what follows from that."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import Stream
from ._links import LINKS, Link


class Parameter(NamedTuple):
    """One parameter of a row, held as its predictor so that logarithms lose nothing."""

    link: Link
    predictor: Array

    @property
    def value(self) -> Array:
        return self.link.value(self.predictor)

    @property
    def log(self) -> Array:
        return self.link.log(self.predictor)

    @property
    def log_complement(self) -> Array:
        return self.link.log_complement(self.predictor)

    @property
    def overshoot(self) -> Array:
        """How much of the logarithm `log` has cut off at the link's upper limit."""
        return self.link.overshoot(self.predictor)


class Part(NamedTuple):
    """A parameter of a family besides its mean, dispersion and zeros, such as a shape."""

    #: `"log"` if it is positive, `"logit"` if it is a probability, `"identity"` if it is free.
    link: str
    #: The value from which a fit starts.
    start: float


class Row(NamedTuple):
    """The parameters of one observation, or of an array of them. Absent parts are `None`."""

    mean: Parameter = None  # type: ignore[assignment]
    dispersion: Parameter = None  # type: ignore[assignment]
    zero: Parameter = None  # type: ignore[assignment]
    trials: Array = None  # type: ignore[assignment]
    others: dict[str, Parameter] = None  # type: ignore[assignment]

    @classmethod
    def of(cls, parameters: dict[str, Parameter], trials: Any) -> Row:
        others = dict(parameters)
        standard_parts = [others.pop(name, None) for name in cls._fields[:3]]
        return cls(*standard_parts, trials, others)  # type: ignore[arg-type, call-arg]

    def part(self, name: str) -> Parameter:
        """The parameter of any part, with its `value`, `log` and `log_complement`."""
        return self.others[name] if name in self.others else getattr(self, name)

    @property
    def mu(self) -> Array:
        """The parameter of the mean part: a mean, or a probability of success."""
        return self.mean.value

    @property
    def log_mu(self) -> Array:
        return self.mean.log

    @property
    def alpha(self) -> Array:
        return self.dispersion.value

    def zeros(self) -> Array:
        """Zeros of the shape to which the parameters broadcast."""
        return jnp.zeros(jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(self))))


class Family(eqx.Module):
    """A distribution for one observation. Methods on a `Row` are elementwise JAX functions.

    To add a count distribution, subclass `CountFamily`.
    """

    name: ClassVar[str]
    #: The variance in words, for summaries.
    variance_formula: ClassVar[str] = "that of the family's probabilities"
    #: The parts that have a design: "mean" first, and any of "dispersion", "zero" and others.
    parts: ClassVar[tuple[str, ...]] = ("mean", "dispersion")
    #: A `Part` for each of those others.
    other_parts: ClassVar[Mapping[str, Part]] = {}
    #: The parts whose parameter can be exactly 0, where `log_prob` must still be smooth.
    vanishing_parts: ClassVar[tuple[str, ...]] = ()
    #: The links allowed for the mean, the default first.
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt")
    #: The range of the mean part's parameter.
    mean_range: ClassVar[tuple[float, float]] = (0.0, np.inf)
    discrete: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False
    #: Whether only the mean and variance are modelled, with a scale from Pearson's statistic.
    quasi: ClassVar[bool] = False
    #: Whether, for a given dispersion, this is an exponential family in y, as in a GLM.
    exponential: ClassVar[bool] = False
    #: The links under which, for a given dispersion, the mean's coefficients have one maximum.
    concave_links: ClassVar[tuple[str, ...]] = ()
    #: Whether `log_prob` is too expensive to evaluate at every count, as a table for draws needs.
    is_expensive: ClassVar[bool] = False

    # A family is a constant of every program, so its methods need not be pytrees, and equinox's
    # wrapping of them would be a tenth of a small fit's time.
    __getattribute__ = object.__getattribute__

    @abstractmethod
    def log_prob(self, y: Array, row: Row) -> Array:
        """The log-probability, or log-density, of a possible response, with all constants."""

    @abstractmethod
    def sample(self, rng: Stream, row: Row) -> Array:
        """A draw for each element of `rng`."""

    @abstractmethod
    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        """P(Y <= y) and P(Y > y) at a possible response, neither got by subtraction if small."""

    @abstractmethod
    def moments(self, row: Row) -> tuple[Array, Array]:
        """The mean and the variance."""

    def get_range(self, part: str) -> tuple[float, float]:
        """The least and greatest value of a part's parameter."""
        if part == "mean":
            return self.mean_range
        link = "logit" if part == "zero" else self.other_parts.get(part, Part("log", 1)).link
        return {"log": (0, np.inf), "logit": (0, 1), "identity": (-np.inf, np.inf)}[link]

    def split(self) -> tuple[Family, Family] | None:
        """Two families whose terms add up to this one's `log_prob`, if that saves work.

        The log-probability of y is the first's at y, plus the second's at each of 0, ..., y - 1.
        The second has a dispersion and no other part.
        """
        return None

    def build_approximation(self) -> Family | None:
        """This family with `tails` that are only close, but far cheaper at large counts."""
        return None

    def support(self, trials: Any) -> tuple[float, Any]:
        """The least and greatest response. A continuous one lies strictly between them."""
        return 0.0, np.inf

    def is_possible(self, y: Any, trials: Any) -> Any:
        """Whether each response lies in the support, for NumPy or JAX arrays."""
        minimum, maximum = self.support(trials)
        if not self.discrete:
            return (y > minimum) & (y < maximum)
        within = (y >= minimum) & (y <= maximum) & (y < np.inf)
        return within if self.quasi else within & (y == y.round())

    def overdispersion(self, y: Array, row: Row) -> tuple[Array, Array] | None:
        """The score for extra variance and its variance, if the family has such a test."""
        return None

    def without(self, part: str) -> Family | None:
        """Return the simpler family that this one becomes at some value of that part's parameter.

        The value is 0 for one of `vanishing_parts`. For any other it must be inside the range.
        """
        return None

    def list_reductions(self, part: str) -> list[Family]:
        """Return every such simpler family, for a part that has more than one."""
        return [simpler] if (simpler := self.without(part)) else []

    def rough_mean(self, y: np.ndarray, typical: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """A valid mean parameter near each response, from which the fit starts.

        Here and in `unit_variance` the arrays may be NumPy's or JAX's: use their own methods.
        """
        return y

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(v0, v1) such that the variance is roughly v0 + alpha v1, for start values."""
        return mu, mu

    def unit_deviance(self, y: Array, row: Row) -> Array:
        """Twice the log-probability that the row would gain from a mean of its own."""
        link = LINKS["logit" if self.has_trials else "log"]

        def at(predictor: Array) -> Array:
            return self.log_prob(y, row._replace(mean=Parameter(link, predictor)))

        def slope(predictor: Array) -> Array:
            return jax.jvp(at, (predictor,), (jnp.ones_like(predictor),))[1]

        def bisect(step: Array, predictor: Array) -> Array:
            return predictor + jnp.sign(slope(predictor)) * 32 * 0.5**step

        failures = row.trials - y + 1e-30 if self.has_trials else 1
        best = jnp.log((y + 1e-30) / failures) + row.zeros()
        if not self.exponential:
            best = lax.fori_loop(0, 32, bisect, best)
        return 2 * jnp.maximum(at(best) - self.log_prob(y, row), 0)

    def quantile(self, q: Array, row: Row) -> Array:
        """The least y with P(Y <= y) >= q, for 0 < q < 1."""
        mean, variance = self.moments(row)
        minimum, maximum = self.support(row.trials)
        # Cantelli's inequality brackets any quantile.
        low = jnp.maximum(mean - jnp.sqrt(variance * (1 - q) / q), minimum)
        high = jnp.minimum(mean + jnp.sqrt(variance * q / (1 - q)), maximum)
        if self.discrete:
            low, high = jnp.ceil(low) - 1, jnp.ceil(high)

        def middle(low: Array, high: Array) -> Array:
            return jnp.ceil((low + high) / 2) if self.discrete else (low + high) / 2

        def is_open(low: Array, high: Array) -> Array:
            return (low < middle(low, high)) & (middle(low, high) < high)

        def bisect(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            y = middle(*bracket)
            below, above = self.tails(y, row)
            # The slack makes quantile(cdf(y)) equal y despite rounding.
            reached = jnp.where(q < 0.5, below >= q * (1 - 1e-14), above <= 1 - q + 1e-16)
            reached |= ~is_open(*bracket)
            return jnp.where(reached, bracket[0], y), jnp.where(reached, y, bracket[1])

        return lax.while_loop(lambda bracket: is_open(*bracket).any(), bisect, (low, high))[1]
