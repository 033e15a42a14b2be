import csv
import io

import box_file
import numpy as np
import pytest
from detections import MAX_BOXES, BoxFileError

HEADER = "cx,cy,w,h,angle,score\n"
BODY = "10.5,-20,4,2,30,0.9\n11,-20.25,4,2,-1e1,0.8\n1500,7,3.125,1,0,0.7\n"
PLAIN = HEADER + BODY
VALUES = np.loadtxt(io.StringIO(BODY), delimiter=",")


def each_line(change, text=PLAIN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def german(text):
    return text.replace(",", ";").replace(".", ",")


def quoted(line):
    return ",".join(f'"{cell}"' for cell in line.split(","))


def labeled(*labels, body=BODY):
    rows = zip(labels, body.splitlines(), strict=True)
    return f"label,{HEADER}" + "".join(f"{label},{row}\n" for label, row in rows)


def saved(save, array, **options):
    file = io.BytesIO()
    save(file, array, **options)
    return file.getvalue()


def npy_claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header) + bytes(48)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "boxes").write_bytes(content.encode() if isinstance(content, str) else content)
        return box_file.read(tmp_path / "boxes")

    return read


SAME = {
    "plain": PLAIN,
    "no header": BODY,
    "no last newline": BODY.rstrip(),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": german(PLAIN),
    "decimal commas, no header": german(BODY),
    "quoted decimal commas": each_line(lambda line: quoted(line).replace(".", ",")),
    "quotes and semicolons": german(each_line(quoted)),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "padding": "Frame 12\n" + PLAIN.replace(",", " , "),
    "separator after the header only": PLAIN.replace("score", "score,"),
    "separator after the first row only": BODY.replace("0.9", "0.9,"),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,,,,\n \n"),
    "BOM and CRLF": "\ufeff" + BODY.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "Excel's hint": "sep=;\n" + german(PLAIN),
    "titles": "Detections, frame 12\nExported,2024\n\n" + PLAIN,
    "title, no header": "Detections of frame 12\n" + BODY,
    "comments": "# by hand\n" + PLAIN.replace("0.9\n", "0.9\n# doubtful\n"),
    "comments without a space": "#by hand\n" + PLAIN.replace("0.9\n", "0.9\n#doubtful, 2 of 3\n"),
    "legend": HEADER + "# cx cy w h in pixels and angle in degrees with a score\n" + BODY,
    "# in a later column": each_line(lambda line: f"{line},#1").replace("0.9,#1", "0.9,car"),
    "column named #": labeled(1, 2, 3).replace("label", "#"),
    "comments with numbers": saved(np.savetxt, VALUES, header="frame 12", footer="3 boxes"),
    "empty columns": each_line(lambda line: f",{line},,"),
    "other order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "other names": "Center X,y_center,Width (px),HEIGHT,angle_deg,Confidence\n" + BODY,
    "pandas' index": f",{HEADER}" + each_line(lambda line: f"7,{line}", BODY),
    "label first": each_line(lambda line: f'"car, red",{line}', BODY),
    "code page": each_line(lambda line: f"{line},Anhänger").encode("cp1252"),
    "minus sign": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "savetxt": saved(np.savetxt, VALUES),
    "savetxt, aligned": saved(np.savetxt, VALUES, fmt="%12.4f", header="cx  cy  w  h angle score"),
    "quoted names, spaces": '"Center X" "Center Y" w h angle score\n' + BODY.replace(",", " "),
    "legend on top": "# Boxes as cx cy w h angle score\n" + PLAIN,
    "title with names": "Boxes with a score over 0.5\n" + PLAIN + "# w and h in px\n",
    "savetxt, appended": "".join(f"# {HEADER}{line}\n" for line in BODY.splitlines()),
    "npy": saved(np.save, VALUES),
    "npy, big-endian by columns": saved(np.save, np.asfortranarray(VALUES, ">f8")),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_boxes_and_so_does_its_download(read, tmp_path, name):
    detections = read(SAME[name])
    np.testing.assert_array_equal(detections.values, VALUES)
    download = detections.save(np.array([2, 0]), tmp_path)
    np.testing.assert_array_equal(box_file.read(download).values, VALUES[[2, 0]])


@pytest.mark.parametrize("delimiter", [" ", ",", ", ", ";", "\t"])
@pytest.mark.parametrize("between_names", [" ", ",", ", ", ";", "\t"])
@pytest.mark.parametrize("comments", ["# ", "#", ""])
def test_savetxts_header_is_read_by_its_names(read, tmp_path, delimiter, between_names, comments):
    names = between_names.join(["score", "cx", "cy", "w", "h", "angle"])
    options = {"delimiter": delimiter, "header": f"Frame 12\n{names}", "comments": comments}
    detections = read(saved(np.savetxt, np.roll(VALUES, 1, axis=1), **options))
    np.testing.assert_array_equal(detections.values, VALUES)
    download = detections.save(np.arange(3), tmp_path)
    np.testing.assert_array_equal(box_file.read(download).values, VALUES)


BOX = [0.9, 10, 20, 4, 2, 30]


@pytest.mark.parametrize("delimiter", [",", " ", ";", "\t"])
@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("score\ncx\ncy\nw\nh\nangle", "expected one cx, got 0.* in one line"),
        ("score/cx/cy/w/h/angle", "expected one cx, got 0"),
        ("score:cx:cy:w:h:angle", "expected one cx, got 0"),
        ("score, xywha", "expected one cx, got 0"),
        ("p xywha", "expected one cx, got 0"),
        ("columns: score bx by bw bh yaw", "expected one cx, got 0"),
        ("cx/cy/w/h/angle_rad/score", "expected one cx, got 0"),
        ("columns: score cx cy w h angle", "the header has 7 names for 6 columns"),
        ("cx cy w h angle (rad) score", "expected one angle, got 0.* in degrees"),
    ],
)
def test_a_comment_with_unclear_names_is_blamed(read, delimiter, header, cause):
    with pytest.raises(BoxFileError, match=f"Line 1: {cause}"):
        read(saved(np.savetxt, [BOX], delimiter=delimiter, header=header))


@pytest.mark.parametrize("delimiter", [",", " ", ";", "\t"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"header": "cx (px) cy (px) w (px) h (px) angle (deg) score"}, BOX),
        ({"header": "score cx [px] cy [px] w [px] h [px] angle [deg]"}, [*BOX[1:], BOX[0]]),
        ({"header": "Detections from model v2 on val"}, BOX),
        ({"header": "This is a test on 1920x1080 images"}, BOX),
        ({"footer": "made by run 3, seed 1, epoch 5, lr 0.1, ok"}, BOX),
    ],
)
def test_savetxts_units_and_plain_comments_are_read(read, delimiter, options, expected):
    detections = read(saved(np.savetxt, [BOX], delimiter=delimiter, **options))
    np.testing.assert_array_equal(detections.values, [expected])


def test_the_visitor_is_told_the_columns_and_what_was_left_out(read):
    assert read("Frame 12\n" + PLAIN.replace("score", "Conf") + "# the end\n").reading == (
        "Read columns cx, cy, w, h, angle, Conf as cx, cy, w, h, angle, score. "
        "Lines left out as titles or comments: 2."
    )


def random_boxes(count):
    low, high = [0, 0, 5, 5, -90, 0], [1000, 1000, 80, 40, 90, 1]
    return np.random.default_rng(count).uniform(low, high, (count, 6))


@pytest.mark.parametrize("summarize", [np.sum, np.mean])
@pytest.mark.parametrize("position", [0, 7, 20])
@pytest.mark.parametrize("label", ["", "合計,"])
@pytest.mark.parametrize("digits", ["%.2f", "%.18e"])
def test_a_total_or_average_is_told_by_its_numbers(read, summarize, position, label, digits):
    boxes = random_boxes(20)
    table = np.insert(boxes, position, summarize(boxes, axis=0), axis=0)
    lines = saved(np.savetxt, table, fmt=digits, delimiter=",").decode().splitlines(keepends=True)
    labels = [label if k == position else label and "car," for k in range(len(lines))]
    with pytest.raises(BoxFileError, match=f"Line {position + 1}: .* a total or an average"):
        read("".join(map(str.__add__, labels, lines)))


def test_so_are_subtotals_and_an_average_beside_a_total(read):
    boxes = random_boxes(8)
    for table in [
        [*boxes[:4], boxes[:4].sum(axis=0), *boxes[4:], boxes[4:].sum(axis=0)],
        [*boxes[:4], boxes[:4].mean(axis=0), boxes[:4].sum(axis=0)],
    ]:
        with pytest.raises(BoxFileError, match=r"Line 5: .* a total or an average"):
            read(saved(np.savetxt, table))


@pytest.mark.parametrize(
    "boxes",
    [
        [[1, 2, 3, 4, 5, 0.5]] * 3 + [[90, 80, 30, 20, 45, 0.25]],
        np.linspace([0, 0, 4, 2, 0, 0.9], [100, 50, 8, 6, 30, 0.1], 5),
        [[10 * x, 10 * y, 4, 2, 0, 0.5] for x in range(5) for y in range(5)],
    ],
    ids=["repeated", "evenly spaced", "grid"],
)
def test_a_box_that_happens_to_be_an_average_is_kept_with_a_remark(read, boxes):
    detections = read(saved(np.savetxt, boxes))
    np.testing.assert_array_equal(detections.values, boxes)
    assert "may be a total or average" in detections.reading


def test_the_most_boxes_are_read_with_a_header_and_a_footer(read):
    boxes = random_boxes(MAX_BOXES).round(1)
    detections = read(saved(np.savetxt, boxes, fmt="%.1f", header=HEADER, footer="The end"))
    np.testing.assert_array_equal(detections.values, boxes)


REFUSED = {
    "empty": ("\n\n", "has no boxes"),
    "only a header": (HEADER, "has no boxes"),
    "prose": ("Dear all,\nsee below.\n", "has no boxes"),
    "word": (PLAIN + "\n1,2,wide,4,5,6\n", "Line 6: w must be a number .* got “wide”"),
    "word in the first row": ("one,2,3,4,5,6\n" + BODY, "Line 1: cx must"),
    "short first row": ("1,2\n" + BODY, "Line 1: expected 6"),
    "first row without numbers": (HEADER + "?,?,,,,0.5\n" + BODY, "Line 2: cx must"),
    "commented row": ("#1,2,3,4,5,6\n" + BODY, "Line 1: this may be a comment or a box"),
    "commented row, spaces": ("1 2 3 4 5 6\n# 1 2 3 4 5 7\n", "Line 2: this may be a comment"),
    "commented label": (labeled("car", "# car", "bus"), "Line 3: this may be a comment"),
    "commented label, no space": (labeled("#car", "car", "bus"), "Line 2: this may be a comment"),
    "labels with #": (labeled("#1", "#2", "#ff0000"), "Line 2: .* comment or a box.* remove its #"),
    "all commented": (labeled("# car", "# car", "# bus"), "Line 2: this may be a comment"),
    "spreadsheet errors": (PLAIN + "#N/A," * 5 + "0.5\n", "Line 5: cx must .* “#N/A”"),
    "commented radians": ("# cx cy w h angle_rad score\n" + BODY, "Line 1: expected one angle"),
    "commented unknown names": ("# Wert mx my b hoch Winkel\n" + BODY, "Line 1: expected one cx"),
    "commented name too many": ("# id score cx cy w h angle\n" + BODY, "Line 1: .* 7 names for 6"),
    "second header": (PLAIN + "# score cx cy w h angle\n" + BODY, "Line 5: .* a second header"),
    "two headers on top": (
        f"# {HEADER}# score cx cy w h angle\n{BODY}",
        "Line 2: .* second header",
    ),
    "names between boxes": (PLAIN + "# score, xywha\n" + BODY, "Line 5: .* a second header"),
    "names in a footer": (BODY + "# score cx cy w h angle\n", "Line 4: .* a misplaced"),
    "unknown names": ("Wert,Ost,Nord,breit,hoch,Winkel\n" + BODY, "Line 1: expected one cx"),
    "title with a number": ("Exported,2024\n" + BODY, "Line 1: expected 6 cells.* delete it"),
    "first row of NaN": ("nan " * 6 + "\n1 2 3 4 5 6\n", "Line 1: .* delete this line"),
    "total": (
        labeled("car", "bus", "Summe", body="1,2,3,4,5,0.75\n2,2,3,4,5,0.5\n3,4,6,8,10,1.25"),
        "Line 4: .* a total or an average",
    ),
    "summary by its label": (labeled("car", "bus", "Max:"), "Line 4: .* a total or an average"),
    "total of one column": (labeled("a", "b", "c") + "Total,,,,,,2.4\n", "Line 5: cx must.*Total"),
    "gap": (PLAIN + "1,2,3,,5,6\n", "Line 5: h must .* got “”"),
    "NaN": (PLAIN + "1,2,3,4,5,nan\n", "Line 5: score must"),
    "overflow": (PLAIN + "1e999,2,3,4,5,6\n", "Line 5: cx must be a number within"),
    "negative size": (PLAIN + "1,2,-3,4,5,6\n", "Line 5: w must be 0 or more"),
    "short row": (PLAIN + "1,2,3,4,5\n", "Line 5: expected 6 cells.* got 5"),
    "bare decimal comma": (PLAIN + "1,2,3,4,5,0,6\n", "Line 5: expected 6 cells.* got 7"),
    "no scores": ("1,2,3,4,5\n", "Line 1: without a header, give just six numbers"),
    "index or label": ("0,1,2,3,4,5,0.5\n", "Line 1: without a header, give just six numbers"),
    "a label that is a number": ("a,1,2,3,4,5,6\n7,1,2,3,4,5,6\n", "Line 2: without a header"),
    "pandas' numbers": ("0,1,2,3,4,5\n" + BODY, "Line 1: pandas numbers unnamed columns"),
    "corners": ("x1,y1,x2,y2,angle,score\n" + BODY, "Line 1: expected one cx, got 0"),
    "radians": (PLAIN.replace("angle", "angle (rad)"), "Line 1: expected one angle.* degrees"),
    "3D boxes": ("x,y,z,l,w,h,theta,score\n1,2,0,4,2,1.5,30,0.9\n", "Line 1: .* w, got 2.* 2D"),
    "two of a name": ("x," + PLAIN, "Line 1: expected one cx, got 2"),
    "thousands": (PLAIN + '"1,500",2,3,4,5,6\n', "Line 5: “1,500” may have"),
    "German thousands": (german(PLAIN) + "1.500;2;3;4;5;6\n", "Line 5: “1.500” may have"),
    "thousands or decimals": ("1,500\t2\t3\t4\t5\t6\n", "Line 1: “1,500” may have"),
    "open quote": (PLAIN + '1,2,3,4,5,"6\n' + BODY, "Line 5: .* quotation mark"),
    "workbook": (saved(np.savez, VALUES), "workbook or an archive"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "Upload a CSV or a .npy"),
    "cut UTF-16": (PLAIN.encode("utf-16")[:-1], "utf-16"),
    "many bytes": (bytes(box_file.MAX_BYTES + 1), "limit of 5 MB"),
    "many columns": ("1," * 200, "Line 1: .* limit of .* 100 columns"),
    "a box too many": ("1,2,3,4,5,6\n" * 50_001, "Line 50001: .* limit of 50,000 boxes"),
    "many rows": ("1\n" * 2_000_000, "Line 100001: .* limit of 50,000 boxes"),
    "npy of many": (saved(np.save, np.ones((MAX_BOXES + 1, 6))), "1 to 50,000 boxes, got 50,001"),
    "npy of none": (saved(np.save, VALUES[:0]), "got 0"),
    "npy, no scores": (saved(np.save, VALUES[:, :5]), r"got float64 of shape \(3, 5\)"),
    "npy of text": (saved(np.save, VALUES.astype(str)), "must be numbers"),
    "npy, NaN": (saved(np.save, VALUES * [[1], [np.nan], [1]]), "Row 1, counting from 0: cx"),
    "npy, pickled": (saved(np.save, VALUES.astype(object)), "never loaded"),
    "npy, cut": (saved(np.save, VALUES)[:20], "damaged"),
    "npy, huge claim": (npy_claiming((10**12, 6)), "shorter than its header says"),
    "npy, overflowing claim": (npy_claiming((2**62, 6)), "shorter than its header says"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_anything_else_gets_a_message(read, name):
    content, message = REFUSED[name]
    with pytest.raises(BoxFileError, match=message):
        read(content)


def test_the_download_keeps_the_files_digits_columns_and_bytes(read, tmp_path):
    content = "Art;x;y;w;h;angle;score\r\nAnhänger;-1,50;+2;3;4;5;0,12345678901234567890\r\n"
    download = read(content.encode("cp1252")).save(np.array([0]), tmp_path)
    assert download.read_bytes() == content.encode("cp1252")


def test_an_arrays_download_keeps_its_dtype(read, tmp_path):
    download = read(saved(np.save, VALUES.astype("f4"))).save(np.array([1]), tmp_path)
    np.testing.assert_array_equal(np.load(download), VALUES.astype("f4")[[1]], strict=True)


@pytest.mark.parametrize(
    ("cell", "safe"),
    [
        *((cell, f"'{cell}") for cell in ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\tz", "\rz", " =1"]),
        ("a;=1+1", "a;'=1+1"),
        *((cell, cell) for cell in ["-1.5", "-2e-3", "a-b", "it's"]),
    ],
)
def test_the_download_holds_no_formula(read, tmp_path, cell, safe):
    download = read(each_line(lambda line: f'{line},"{cell}"')).save(np.array([0]), tmp_path)
    with download.open(newline="") as file:
        header, row = csv.reader(file)
    assert (header[-1], row[-1], row[1]) == (safe, safe, "-20")
