"""The names that people give to the six columns."""

import re

_NAMES = {
    "cx": "cx x xc centerx centrex xcenter xcentre xctr ctrx",
    "cy": "cy y yc centery centrey ycenter ycentre yctr ctry",
    "w": "w width l length",  # A 3D box then has two columns for w, and is refused.
    "h": "h height",
    "angle": "angle a theta rotation deg degrees",
    "score": "score scores conf confidence prob probability",
}
_COLUMN_OF = {name: column for column, names in _NAMES.items() for name in names.split()}
# Radians are left out on purpose: such a column must not pass for one of degrees.
_DECORATION = re.compile(r"(?<=[a-z])[^a-z]+(px|pixels|[cm]?m|deg|degrees)[^a-z]*$|[^a-z0-9]")
# In any language, coordinates are named in pairs, such as "mx my", "x1,y1" or "xywh".
_PAIR = re.compile(r"\b(\w{0,9})x(\w{0,9})\W*\1y\2")


def meaning(name: str) -> str:
    """The column that has this name, or an empty string."""
    return _COLUMN_OF.get(_DECORATION.sub("", name[:40].lower()), "")


def has_a_name(text: str) -> bool:
    words = set(re.findall(r"[a-z0-9]+", text.lower())) - {"a"}  # In prose, "a" is no column.
    return bool(words & _COLUMN_OF.keys() or _PAIR.search(text.lower()))
