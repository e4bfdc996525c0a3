"""What both of a formula's tokenizers return, and the error that they raise."""

from typing import NamedTuple


class Token(NamedTuple):
    """`kind` is formulaic's: "name", "python", "value", "operator" or "context"."""

    text: str
    kind: str
    start: int

    @property
    def is_variable(self) -> bool:
        return self.kind in ("name", "python")


def build_syntax_error(text: str, hint: str) -> ValueError:
    return ValueError(f"Could not read the formula {text!r}. {hint}")
