import re
from pathlib import Path


def test_the_example_gives_what_it_says():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["iou"].tolist() == [[1, 0.5], [0.5, 1]]
    assert names["keep"].tolist() == [1]
