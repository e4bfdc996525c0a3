"""Counter-based random numbers: each element's depend on its own state and nothing else."""

from math import factorial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ._elementary import log, polynomial
from ._namespace import namespace

_SINE = [(-1) ** k / factorial(2 * k + 1) for k in range(11)]
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


class Stream(NamedTuple):
    """An array of SplitMix64 generators (Steele, Lea and Flood, 2014).

    Like a JAX key, a stream gives the same numbers each time: `fork` it for independent ones.
    Unlike a key, it has a state for each element, so no draw depends on the array's shape.
    """

    state: Array

    @np.errstate(over="ignore")
    def fork(self, index: ArrayLike) -> Stream:
        """The independent stream with this index, which broadcasts against the state."""
        position = namespace(self.state, index).asarray(index).astype(np.uint64) + 1
        return Stream(_mix(~self.state) + position * _GOLDEN_GAMMA)

    def bits(self) -> Array:
        """64 random bits for each element."""
        return _mix(self.state)

    def uniform(self) -> Array:
        """A uniform draw strictly between 0 and 1 for each element."""
        one_to_two = (self.bits() >> 12) | np.float64(1).view(np.uint64)
        return lax.bitcast_convert_type(one_to_two, jnp.float64) - (1 - 2.0**-53)

    def normal(self) -> Array:
        """A standard normal draw for each element, by Box and Muller's method."""
        angle = np.pi * (self.fork(0).uniform() - 0.5)
        return jnp.sqrt(-2 * log(self.fork(1).uniform())) * angle * polynomial(angle * angle, _SINE)
