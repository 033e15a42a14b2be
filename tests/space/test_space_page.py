import io
import re
from pathlib import Path

import box_file
import numpy as np
import pytest
from box_pairs import PRESETS
from detections import MAX_BOXES
from nms_figure import MAX_DRAWN
from playwright.sync_api import expect

HEADER = "cx,cy,w,h,angle,score,label\n"
# Markup for each layer that text passes: HTML, Markdown, and Gradio's two kinds of template.
MARKUP = "<u>a</u><img src=x>**b**${6*7}{{value}}"


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def enter(page, label, number):
    page.get_by_label(f"number input for {label}").fill(str(number))


def expect_iou(page, text):
    expect(page.locator("#iou-figures dd").first).to_have_text(text)


def expect_kept(page, text):
    expect(page.locator("#nms-summary dd").first).to_have_text(text)


@pytest.fixture
def upload(page, tmp_path):
    def upload(content, name="boxes.csv"):
        open_tab(page, "Rotated NMS")
        page.get_by_role("button", name="Generate another scene").click()
        expect_kept(page, re.compile("of 360"))
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        page.locator("#nms-upload input[type=file]").set_input_files(tmp_path / name)

    return upload


def download(page):
    with page.expect_download() as started:
        page.get_by_text("Download the kept boxes").click()
    return Path(started.value.path()).read_bytes()


def test_it_serves_on_localhost_only(address):
    assert address.startswith("http://127.0.0.1:")


def test_the_first_view_shows_a_result(page):
    expect_iou(page, "0.33537")
    expect(page.locator("#iou-plot canvas").first).to_be_visible()
    expect(page.locator("#iou-plot .legendtext")).to_have_text(["Box A", "Box B", "Intersection"])


@pytest.mark.parametrize(("name", "iou"), [("Shared face", 0), ("Vis4D's corners", 1)])
def test_a_preset_shows_its_answer_and_why_it_is_hard(page, name, iou):
    open_tab(page, "3D IoU")
    page.locator("#cases").get_by_text(name).click()
    expect(page.locator("#iou-reason")).to_have_text(PRESETS[name].why)
    expect_iou(page, f"{iou:.5f}")


def test_a_slider_changes_the_iou_and_leaves_the_camera(page):
    open_tab(page, "3D IoU")
    page.locator("#cases").get_by_text("Identical").click()
    expect(page.get_by_label("Order of the corners")).to_have_value("PyTorch3D's")
    expect_iou(page, "1.00000")
    plot = page.locator("#iou-plot .plot")
    eye = "plot => Object.values(plot._fullLayout.scene._scene.getCamera().eye)"
    start = plot.evaluate(eye)
    plot.hover(position={"x": 300, "y": 200})
    page.mouse.down()
    plot.hover(position={"x": 450, "y": 200})
    page.mouse.up()
    # Plotly lets the camera coast for a frame, so how far it turns depends on the machine.
    page.evaluate(
        "async () => { for (let i = 0; i < 4; i++) await new Promise(requestAnimationFrame) }"
    )
    turned = plot.evaluate(eye)
    assert turned != pytest.approx(start, abs=1e-4)
    enter(page, "B length", 1)
    expect_iou(page, "0.25000")
    expect(page.locator("#iou-plot .legendtext")).to_have_count(3)
    enter(page, "B z", 3)
    expect(page.locator("#iou-plot .legendtext")).to_have_count(2)
    assert plot.evaluate(eye) == pytest.approx(turned, abs=1e-5)


def test_a_size_out_of_range_gets_a_message(page):
    open_tab(page, "3D IoU")
    enter(page, "A width", 0)
    expect(page.get_by_role("alert")).to_have_text("width must be from 0.01 to 5.")
    enter(page, "A width", 2)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_threshold_thins_out_the_generated_scene(page):
    open_tab(page, "Rotated NMS")
    expect(page.locator("#nms-plot .annotation-text")).to_have_text(["Before", "After"])
    for threshold, kept in [(1, 360), (0.3, 45)]:
        enter(page, "IoU threshold", threshold)
        expect_kept(page, f"{kept} of 360")
        expect(page.locator("#nms-plot .point")).to_have_count(kept)
    assert np.loadtxt(io.BytesIO(download(page)), delimiter=",", skiprows=1).shape == (45, 6)


def test_a_spreadsheets_csv_comes_back_as_it_was_less_the_dropped_rows(page, upload):
    lines = ["\ufeffx;y;w;h;angle;score", "0;0;4;2;0;0,9", "0,1;0;4;2;0;0,8", "-9,50;0;4;2;0;0,7"]
    upload("\r\n\r\n".join(lines))
    expect_kept(page, "2 of 3")
    assert download(page).decode().splitlines() == [lines[0], lines[1], lines[3]]


def test_a_label_stays_text_in_the_hover_and_the_download(page, upload):
    upload(f"{HEADER}0,0,4,2,0,0.9,={MARKUP}\n", name="<u>name.csv")
    expect_kept(page, "1 of 1")
    page.locator("#nms-plot .point").hover(force=True)
    expect(page.locator("#nms-plot .hovertext")).to_contain_text(MARKUP)
    assert page.locator("u, img[src=x]").count() == 0
    assert download(page).decode().splitlines()[1] == f"0,0,4,2,0,0.9,'={MARKUP}"


def test_a_bad_cell_is_quoted_as_text_and_leaves_no_stale_result(page, upload):
    upload(f"{HEADER}0,0,4,2,0,0.9,car\n0,0,{MARKUP},2,0,0.9,car\n")
    expect(page.locator("#nms-summary")).to_contain_text("Line 3: w must")
    expect(page.locator("#nms-summary")).to_contain_text(MARKUP)
    expect(page.locator("#nms-plot .plot")).to_be_hidden()
    expect(page.get_by_text("Download the kept boxes")).to_be_disabled()


def test_the_most_boxes_are_all_counted_and_a_patch_is_drawn(page, upload):
    boxes = np.ones((MAX_BOXES, 6), np.float32)
    boxes[:, :2] = 3 * np.column_stack(np.divmod(np.arange(MAX_BOXES), 250))
    file = io.BytesIO()
    np.save(file, boxes)
    upload(file.getvalue(), name="boxes.npy")
    expect_kept(page, "50,000 of 50,000")
    expect(page.locator("#nms-plot .point")).to_have_count(MAX_DRAWN)
    np.testing.assert_array_equal(np.load(io.BytesIO(download(page))), boxes)


def test_a_file_past_the_limit_is_refused_and_its_name_stays_text(page, upload):
    upload(bytes(box_file.MAX_BYTES + 1), name="<u>big<img src=x>.csv")
    expect(page.get_by_test_id("toast-body")).to_contain_text(re.compile("size.*_u_big_img"))
    assert page.locator("u, img[src=x]").count() == 0


def test_so_is_one_that_is_dropped(page):
    open_tab(page, "Rotated NMS")
    page.get_by_role("button", name="Generate another scene").click()
    dropped = page.evaluate_handle(
        """size => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(size)], "<u>dropped.csv"));
            return transfer;
        }""",
        box_file.MAX_BYTES + 1,
    )
    page.get_by_text("Drop File Here").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.get_by_text("_u_dropped.csv")).to_be_visible()
    assert page.locator("u").count() == 0


def test_the_benchmark_shows_progress_and_then_a_chart_and_a_table(page):
    open_tab(page, "Benchmark")
    for box in page.get_by_role("checkbox").all():
        box.uncheck()
    start = page.get_by_role("button", name="Run the benchmark")
    start.click()
    expect(page.locator("#benchmark-progress")).to_have_text("Choose at least one workload.")
    page.get_by_role("checkbox", name="Rotated NMS").check()
    start.click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#benchmark-progress")).to_contain_text("Finished", timeout=130_000)
    expect(page.locator("#benchmark-table")).to_contain_text(
        re.compile(r"vis4d-ops.*all \d+ right")
    )
    expect(page.locator("#benchmark-chart .bartext").nth(1)).to_be_visible()


@pytest.mark.parametrize("tab", ["3D IoU", "Rotated NMS", "Benchmark"])
def test_a_phone_needs_no_sideways_scrolling(page, tab):
    page.set_viewport_size({"width": 390, "height": 800})
    open_tab(page, tab)
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    assert page.locator(".plot:visible").evaluate_all("all => all.every(p => p.clientWidth > 300)")
