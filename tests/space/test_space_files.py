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
    "tabs": PLAIN.replace(",", "\t"),
    "padding": PLAIN.replace(",", " , "),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,,,,\n \n"),
    "BOM and CRLF": "\ufeff" + BODY.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "Excel's hint": "sep=;\n" + german(PLAIN),
    "titles": "Detections, frame 12\nExported,2024\n\n" + PLAIN,
    "title, no header": "Detections of frame 12\n" + BODY,
    "comments": "# by hand\n" + PLAIN.replace("0.9\n", "0.9\n# doubtful\n"),
    "comments with numbers": saved(np.savetxt, VALUES, header="frame 12", footer="3 boxes"),
    "empty columns": each_line(lambda line: f",{line},,"),
    "other order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "other names": "Center X,y_center,Width (px),HEIGHT,angle_deg,Confidence\n" + BODY,
    "pandas' index": f",{HEADER}" + each_line(lambda line: f"7,{line}", BODY),
    "label first": each_line(lambda line: f'"car, red",{line}', BODY),
    "code page": each_line(lambda line: f"{line},Anhänger").encode("cp1252"),
    "minus sign": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "savetxt": saved(np.savetxt, VALUES, header="cx cy w h angle score"),
    "npy": saved(np.save, VALUES),
    "npy, big-endian by columns": saved(np.save, np.asfortranarray(VALUES, ">f8")),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_boxes_and_so_does_its_download(read, tmp_path, name):
    detections = read(SAME[name])
    np.testing.assert_array_equal(detections.values, VALUES)
    download = detections.save(np.array([2, 0]), tmp_path)
    np.testing.assert_array_equal(box_file.read(download).values, VALUES[[2, 0]])


REFUSED = {
    "empty": ("\n\n", "empty"),
    "only a header": (HEADER, "Line 1: there are no boxes"),
    "prose": ("Dear all,\nsee below.\n", "Line 1: found no column"),
    "word": (PLAIN + "\n1,2,wide,4,5,6\n", "Line 6: w must be a plain number.*wide"),
    "word in the first row": ("one,2,3,4,5,6\n" + BODY, "Line 1: cx must"),
    "short first row": ("1,2\n" + BODY, "Line 1: expected 6"),
    "commented row": ("#1,2,3,4,5,6\n" + BODY, "Line 1: cx must"),
    "gap": (PLAIN + "1,2,3,,5,6\n", "Line 5: h must .* an empty cell"),
    "NaN": (PLAIN + "1,2,3,4,5,nan\n", "Line 5: score must"),
    "overflow": (PLAIN + "1e999,2,3,4,5,6\n", "Line 5: cx must be a number within"),
    "negative size": (PLAIN + "1,2,-3,4,5,6\n", "Line 5: w must be 0 or more"),
    "short row": (PLAIN + "1,2,3,4,5\n", "Line 5: expected 6 cells as in line 1, got 5"),
    "bare decimal comma": (PLAIN + "1,2,3,4,5,0,6\n", "Line 5: expected 6 cells .* got 7"),
    "no scores": ("1,2,3,4,5\n", "Line 1: expected 6 columns of numbers, got 5"),
    "index or label": ("0,1,2,3,4,5,0.5\n", "Line 1: expected 6 columns of numbers, got 7"),
    "pandas' numbers": ("0,1,2,3,4,5\n" + BODY, "Line 1: found no column"),
    "corners": ("x1,y1,x2,y2,angle,score\n" + BODY, "Line 1: found no column for cx, cy, w, h"),
    "radians": (PLAIN.replace("angle", "angle (rad)"), "Line 1: found no column for angle"),
    "3D boxes": ("x,y,z,l,w,h,theta,score\n1,2,0,4,2,1.5,30,0.9\n", "Line 1: .* a 3D box"),
    "two of a name": ("x," + PLAIN, "Line 1: more than one column could be cx"),
    "thousands": (PLAIN + '"1,500",2,3,4,5,6\n', "Line 5: .* mix commas and points"),
    "German thousands": (german(PLAIN) + "1.500;2;3;4;5;6\n", "Line 5: .* mix commas and points"),
    "thousands or decimals": ("1,500\t2\t3\t4\t5\t6\n", "Line 1: “1,500” may have"),
    "open quote": (PLAIN + '1,2,3,4,5,"6\n' + BODY, "Line 5: check its quotation marks"),
    "workbook": (saved(np.savez, VALUES), "workbook or an archive"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "neither text nor"),
    "cut UTF-16": (PLAIN.encode("utf-16")[:-1], "utf-16"),
    "many bytes": (bytes(box_file.MAX_BYTES + 1), "limit of 5 MB"),
    "many columns": ("1," * 200, "Line 1: .* limit of 100 columns"),
    "many rows": ("1,2,3,4,5,6\n" * 400_000, "Line 50001: .* limit of 50,000 boxes"),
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
