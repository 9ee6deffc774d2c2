"""A pen is a cell's style, held as its SGR parameters so that a redraw changes no colour."""

from functools import lru_cache
from typing import NamedTuple


class Pen(NamedTuple):
    style: str = ""
    protected: bool = False
    """A selective erase spares such a cell."""

    def selected(self) -> str:
        """Return the output that makes this a terminal's style."""
        return f"\x1b[0;{self.style}m" if self.style else "\x1b[m"


PLAIN = Pen()

_ATTRIBUTES = (
    {1: "bold", 2: "dim", 3: "italic", 4: "underline", 5: "blink", 7: "reverse", 8: "hidden"}
    | {9: "struck", 21: "underline", 53: "overline", 58: "line colour"}
    | dict.fromkeys([*range(30, 39), *range(90, 98)], "foreground")
    | dict.fromkeys([*range(40, 49), *range(100, 108)], "background")
)
_UNDOES = {22: (1, 2), 23: (3,), 24: (4,), 25: (5,), 27: (7,), 28: (8,), 29: (9,), 55: (53,)}
_UNDOES |= {39: (38,), 49: (48,), 59: (58,)}  # The colours.
_COLOUR_FIELDS = {"5": 2, "2": 4}
_MAX_CODE_CHARACTERS = 24


@lru_cache(maxsize=4096)
def restyle(pen: Pen, parameters: str) -> Pen:
    attributes = _parse(f"{pen.style};{parameters}")
    return Pen(";".join(code for _, code in sorted(attributes.items())), pen.protected)


@lru_cache(maxsize=4096)
def background_of(pen: Pen) -> Pen:
    """Return the pen's background, which is all that an erased cell keeps."""
    return Pen(_parse(pen.style).get("background", ""))


def is_dim(pen: Pen) -> bool:
    return "dim" in _parse(pen.style)


def _parse(parameters: str) -> dict[str, str]:
    attributes: dict[str, str] = {}
    fields = parameters.split(";")[::-1]
    while fields:
        code = fields.pop()
        number = 24 if code == "4:0" else int(code.partition(":")[0] or 0)
        if code in ("38", "48", "58"):
            count = _COLOUR_FIELDS.get(fields[-1], 0) if fields else 0
            if not 0 < count <= len(fields):
                break
            code = ";".join([code, *(fields.pop() for _ in range(count))])
        if number == 0:
            attributes.clear()
        elif number in _ATTRIBUTES and len(code) <= _MAX_CODE_CHARACTERS:
            attributes[_ATTRIBUTES[number]] = code
        for undone in _UNDOES.get(number, ()):
            attributes.pop(_ATTRIBUTES[undone], None)
    return attributes
