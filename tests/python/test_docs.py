import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, names)
    return names


def test_the_example_gives_what_it_says():
    names = run_examples(CHECKOUT / "README.md")
    assert names["iou"].tolist() == [[1, 0.5], [0.5, 1]]
    assert names["keep"].tolist() == [1]


@pytest.mark.parametrize("page", ["pytorch.md"])
def test_the_manuals_examples_hold_their_assertions(page):
    assert "vis4d_ops" in run_examples(CHECKOUT / "docs" / page)
