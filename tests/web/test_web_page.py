"""The static Space, as a visitor uses it."""

import re

import pytest
import torch
from playwright.sync_api import expect

from vis4d_ops._testing import plain_formats


@pytest.fixture
def page(address, chromium):
    page, complaints = chromium.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", complaints.append)
    page.on("response", lambda response: response.ok or complaints.append(response.url))
    page.on("request", lambda it: it.url.startswith(address) or complaints.append(it.url))
    page.goto(address)
    expect(page.get_by_role("status").first).to_contain_text("Version")
    yield page
    page.close()
    assert not complaints


def numbers(text):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]


def shown(page, section):
    return numbers(page.locator(f"#{section} output").inner_text())


def iou_of_the_drawing(page):
    rows = []
    for group in page.locator("#iou g").all():
        x, y, degrees = numbers(group.get_attribute("transform"))
        sizes = [float(group.locator("rect").get_attribute(name)) for name in ("width", "height")]
        rows.append(torch.tensor([[x, y, *sizes, degrees]], dtype=torch.float64))
    return plain_formats.aligned_iou(*rows, "iou", "opencv").item()


def drag(page, part, right, down):
    bounds = page.locator(f"#iou {part}").last.bounding_box()
    x, y = bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y + down, steps=3)
    page.mouse.up()


def test_the_iou_follows_the_boxes(page):
    seen = set()
    for act in (
        lambda: drag(page, "rect", -30, 10),
        lambda: drag(page, "circle", 20, -60),
        lambda: page.locator("#iou g").first.press("ArrowDown"),
        page.get_by_role("button").click,
    ):
        act()
        seen.add(iou := shown(page, "iou")[0])
        assert iou == pytest.approx(iou_of_the_drawing(page), abs=1e-6)
    assert len(seen) == 4
    assert iou == 1


def test_a_higher_threshold_keeps_more_boxes(page):
    kept = []
    for threshold in ("0", "0.5", "1"):
        page.get_by_label("Threshold").fill(threshold)
        kept.append(shown(page, "nms")[0])
    assert 0 < kept[0] < kept[1] < kept[2] == shown(page, "nms")[1]


def test_smaller_voxels_are_more_and_redraw_the_scan(page):
    canvas = page.locator("#points canvas")
    voxels, picture = shown(page, "points")[1], canvas.screenshot()
    page.get_by_label("Voxel size").fill("0.2")
    points, small_voxels, *_ = shown(page, "points")
    assert 100 < voxels < small_voxels < points
    assert canvas.screenshot() != picture


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
