"""The one way in which an unknown name or an impossible option is refused."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real

# What people bring from other packages, or from another of our functions.
_NAMES_ELSEWHERE = {
    "nbinom2": "nb2",
    "negbin": "nb2",
    "negative_binomial": "nb2",
    "nbinom1": "nb1",
    "zip": "zi_poisson",
    "zinb": "zi_nb2",
    "dispformula": "dispersion",
    "dispersion": "Z",
    "ziformula": "zero",
    "s": "bs",
}


def check_choice(
    parameter_name: str,
    name: object,
    choices: Iterable[object],
    error: type[Exception] = ValueError,
) -> None:
    """Raise `error`, with the nearest valid name, unless `name` is among `choices`."""
    choices = list(choices)
    if name in choices:
        return
    by_spelling = {str(choice).strip().casefold(): choice for choice in choices}
    by_spelling |= {
        alias: canonical_name
        for alias, canonical_name in _NAMES_ELSEWHERE.items()
        if canonical_name in choices
    }
    nearest = get_close_matches(str(name).strip().casefold(), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(map(repr, choices[:30])) + (", ..." if len(choices) > 30 else "")
    raise error(f"Unknown {parameter_name} {name!r}.{hint} Choose from: {listed}.")


def check_integer(parameter_name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{parameter_name} must be an integer, not {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{parameter_name} must be {minimum} or more, not {value}.")


def check_level(level: object) -> None:
    # In some packages the same argument is 0.05, which here would quietly give a 5% interval.
    if not isinstance(level, Real) or not 0.2 < float(level) < 1:
        raise ValueError(
            f"level is the coverage, as in 0.95: above 0.2 and below 1, not {level!r}."
        )


def check_kind(function: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{function} needs a {expected}, not {type(value).__name__}.")
