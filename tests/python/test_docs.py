import json
import math
import re
from pathlib import Path

import pytest
import torch
from inputs import run_python

import vis4d_ops

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    return names


def test_the_example_gives_what_it_says():
    names = run_examples(CHECKOUT / "README.md")
    assert names["iou"].tolist() == [[1, 0.5], [0.5, 1]]
    assert names["keep"].tolist() == [1]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_manuals_examples_hold_their_assertions(page, set_threads):
    if page.name == "onnx.md":
        pytest.importorskip("vis4d_ops.onnx", exc_type=ImportError)
        if torch.__version__ < "2.8":
            pytest.skip("the export needs torch 2.8")
    assert len(run_examples(page)) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def corners_by_the_manual(source, boxes):
    page = (CHECKOUT / "docs/formats.md").read_text("utf-8")
    columns = json.loads(re.search(rf"^\| .*{source}.* \| `(\[.+\])` \|$", page, re.MULTILINE)[1])
    centers, sizes, quaternion = boxes[..., columns].split([3, 3, 4], -1)
    return vis4d_ops.box_corners(centers, sizes, quaternion=quaternion)


def assert_same_corners(corners, expected):
    distances = torch.cdist(corners, torch.as_tensor(expected, dtype=corners.dtype))
    assert max(distances.amin(-1).max(), distances.amin(-2).max()) < 1e-5


def test_the_columns_for_nuscenes():
    # At this heading, the front lies 4 along x and 3 along y.
    half = math.atan2(3, 4) / 2
    box = torch.tensor([1, 2, 3, 5, 10, 2, math.cos(half), 0, 0, math.sin(half)])
    footprint = [(5 - 1.5, 5 + 2), (5 + 1.5, 5 - 2), (-3 - 1.5, -1 + 2), (-3 + 1.5, -1 - 2)]
    expected = [(x, y, z) for x, y in footprint for z in (2, 4)]
    assert_same_corners(corners_by_the_manual("nuScenes", box), expected)


@pytest.mark.parametrize("mode", ["OPENCV", "ROS", "LIDAR"])
def test_the_columns_for_vis4d(mode):
    box3d = pytest.importorskip("vis4d.op.box.box3d")
    boxes = torch.rand(20, 10, generator=torch.Generator().manual_seed(0)) * 3
    expected = box3d.boxes3d_to_corners(boxes, box3d.AxisMode[mode])
    assert_same_corners(corners_by_the_manual(f"`{mode}`", boxes), expected)


@pytest.mark.once
def test_the_example_fits_its_boxes(tmp_path):
    pytest.importorskip("matplotlib")
    run = run_python(CHECKOUT / "examples" / "fit_boxes.py", tmp_path / "picture.png")
    before, after = map(float, re.findall(r"\d\.\d+", run.stdout))
    assert before < 0.1 < 0.95 < after
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.once
def test_the_example_trains_its_detector(tmp_path):
    pytest.importorskip("matplotlib")
    script, picture = CHECKOUT / "examples" / "train_detector.py", tmp_path / "picture.png"
    run = run_python(script, "--steps", "150", "--picture", picture)
    before, after = map(float, re.findall(r"\d\.\d+", run.stdout))
    assert before < 0.05 < 0.2 < after
    assert picture.read_bytes().startswith(b"\x89PNG")
