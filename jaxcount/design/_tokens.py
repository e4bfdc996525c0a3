"""The pieces of a formula's text."""

import re
from functools import lru_cache

from ._syntax import Token
lazy from ._formulaic.operators import read_tokens

_UNQUOTED = r"""[^()`"']"""
_SIMPLE_TOKEN = re.compile(
    rf"""\s*(?: (?P<python>[^\W\d][\w.]*+\((?:{_UNQUOTED}|\({_UNQUOTED}*\))*\))
              | (?P<name>[^\W\d][\w.]*+) | (?P<value>1) | (?P<operator>[+~]) )
        (?=[\s+~]|$|(?<=[+~]))""",
    re.VERBOSE,
)


@lru_cache(maxsize=256)
def tokenize(text: str) -> tuple[Token, ...]:
    """A sum of names and simple calls is read here, and anything else by formulaic."""
    matches = list(_SIMPLE_TOKEN.finditer(text))
    if "".join(token_match[0] for token_match in matches) == text.rstrip():
        return tuple(
            Token(match[0].strip(), str(match.lastgroup), match.start()) for match in matches
        )
    return read_tokens(text)
