import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from flawline.data.readers import read
from flawline.runtime.tables import cells
from flawline.support.errors import FlawlineError

CLEAN = "path,damage,heat,belt\nimg/007.jpg,None,400,01\nimg/8.jpg,red iron,400,1\nimg/é.png,None,12.5,\n"
FRAME = [["007.jpg", "None", "400", "01"], ["8.jpg", "red iron", "400", "1"], ["é.png", "None", "12.5", ""]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("img").mkdir()
    for name in ("007.jpg", "8.jpg", "é.png"):
        Path("img", name).touch()


def table(text=CLEAN, **options):
    Path("labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(Path("labels.csv"), **{"targets": ["damage", "heat"], "group": "belt"} | options)


def rows(dataset):
    frame = dataset.frame.assign(path=[str(Path(path).relative_to("img")) for path in dataset.frame["path"]])
    return frame[["path", "label:damage", "label:heat", "group"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("12.5", "12,5").replace("400", "400,0", 1),
        "Belt survey, May,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN + "Total,,812.5,\n",
        CLEAN.replace("400", "\uff1400", 1).replace("é.png,None", "é.png,none.\0"),
        CLEAN.replace(",", " , ").replace("red iron", "red\u00a0 iron"),
        CLEAN.replace("path,damage,heat,belt", "Picture file,DAMAGE ,Heat,Belt"),
        CLEAN.replace("400", "400.0", 1).replace("12.5,", "12.50,NA"),
        CLEAN.replace("img/", "IMG\\").replace("é", "e\u0301"),
        CLEAN.replace("img/", "C:\\Users\\me\\shots\\"),
        CLEAN.replace("img/", "").replace(".jpg", "").replace(".png", ""),
        CLEAN.replace("img/007.jpg", "7").replace("img/8.jpg", "8.0"),
        CLEAN.replace("img/8", "path,damage,heat,belt\nimg/8"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 8, 7, 9], CLEAN.splitlines(), strict=True)),
    ],
)
def test_tables_as_people_save_them(text):
    assert rows(table(text)) == FRAME


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.parquet"])
def test_typed_files_found_in_a_folder(name):
    frame = pd.DataFrame(FRAME, columns=["path", "damage", "heat", "belt"]).astype({"heat": "float32"})
    frame = frame.replace({"belt": {"": None}})
    frame.to_excel(name) if name.endswith("xlsx") else frame.to_parquet(name)
    assert rows(read(Path(), targets=["damage", "heat"], group="belt")) == FRAME


def test_workbook_with_a_cover_sheet_and_merged_cells():
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet()
    for row in (["Survey"], ["id", "damage", "belt"], [7, "a", 5], [8, "b"], ["é", "a"]):
        sheet.append(row)
    sheet.merge_cells("C3:C4")
    book.save("labels.xlsx")
    frame = read(Path("labels.xlsx"), targets=["damage"], group="belt").frame
    assert frame["group"].tolist() == ["5", "5", ""]
    assert frame["origin"].tolist() == [f"labels.xlsx row {number}" for number in (3, 4, 5)]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.split("\n", 1)[1], "row 1 names an image"),
        (CLEAN.replace("damage", "kind"), "no column 'damage'. Its columns are: path, kind, heat, belt"),
        (CLEAN.replace("belt", "Heat"), "2 columns called 'heat'"),
        (CLEAN.replace("red iron", "red, iron"), "row 3 has a value, '1', beyond"),
        (CLEAN.replace("red iron", '"red iron'), "row 3 has a stray or unclosed quote"),
        (CLEAN.replace("12.5", '"1,100"'), "row 4: '1,100' in column 'heat' could be 1100 or 1.1"),
        (CLEAN.replace("12.5", "1.100"), "row 4: '1.100'"),
        (CLEAN.replace("img/8.jpg", ""), "row 3 has no image"),
        (CLEAN.replace("img/", "other/x"), "such as 'other/x007.jpg'"),
        (CLEAN.encode("cp1252"), "line 4 is not UTF-8"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(FlawlineError, match=message):
        table(text)


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.parquet", "labels.xls"])
def test_damaged_or_old_files(name):
    Path(name).write_text("nonsense")
    with pytest.raises(FlawlineError, match=name):
        read(Path(name))


def test_spellings_merge_whatever_the_row_order():
    lines = ["7,Tear", "8,tear", "é, TEAR"]
    for body in (lines, lines[::-1]):
        dataset = table("\n".join(["image,damage", *body]), targets=["Damage"], group=None)
        assert dataset.frame["label:Damage"].tolist() == ["TEAR"] * 3
        assert dataset.notes == ["In column 'Damage', 'TEAR', 'Tear', 'tear' are all read as 'TEAR'."]


def test_missing_image_keeps_its_row_and_borrows_no_other():
    dataset = table(CLEAN.replace("img/8.jpg", "other/8.jpg") + "\n9,a,1,1\n")
    assert dataset.frame["path"].tolist()[1::2] == ["other/8.jpg", "img/9.jpg"]
    assert dataset.frame["origin"].tolist()[-1] == "labels.csv row 6"
    assert "img/8.jpg" in dataset.notes[0]


def test_an_id_that_fits_two_files():
    Path("img/8.png").touch()
    with pytest.raises(FlawlineError, match=r"row 3: '8' could be any of img/8\.jpg, img/8\.png"):
        table(CLEAN.replace("img/8.jpg", "8"))


def test_images_in_another_folder():
    Path("sheets").mkdir()
    Path("sheets/labels.csv").write_text(CLEAN)
    dataset = read(Path("sheets"), targets=["damage", "heat"], group="belt", images=Path("img"))
    assert rows(dataset) == FRAME


def test_targets_are_proposed():
    text = (
        "id,file,kind,specimen,split,zoom,k\n1,7,a,s1,Train,1964X,0\n2,8,b,s1,val,1.5 kx,1.0\n3,é,,s2,,?,1\n"
    )
    dataset = table(text, targets=[], group=None, fold="k", magnification="zoom")
    assert dataset.heads == ["kind"] and "labels: kind" in dataset.notes[0]
    assert dataset.frame["label:kind"].tolist() == ["a", "b", ""]
    assert dataset.frame["fold"].tolist() == ["0", "1", "1"]
    assert dataset.frame["subset"].tolist() == ["train", "valid", ""]
    assert dataset.frame["magnification"].fillna(-1).tolist() == [1964, 1500, -1]


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN + "1\n" * 2_000_001, "1,000,000 rows"),
        ("x," * 1001 + CLEAN, "1,000 columns"),
        (CLEAN + "".join(f"img/8.jpg,{n},1,1\n" for n in range(1000)), "1,002 classes"),
    ],
    ids=["rows", "columns", "classes"],
)
def test_limits(text, message):
    with pytest.raises(FlawlineError, match=message):
        table(text)


@pytest.mark.parametrize("kind", ["rows", "bytes", "classes"])
def test_refusal_under_a_memory_cap(kind):
    code = """
import pathlib, resource
from flawline.data.readers import read
read(pathlib.Path("labels.csv"), targets=["damage"])  # Starts Arrow's threads, which reserve addresses.
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000,) * 2)
read(pathlib.Path("huge.csv"), targets=["damage"])
"""
    table()
    with open("huge.csv", "w") as file:
        file.write(CLEAN)
        file.writelines(
            f"img/8.jpg,{n},1,1\n" for n in range({"rows": 3_000_000, "classes": 5000}.get(kind, 0))
        )
        if kind == "bytes":
            file.truncate(2_000_000_000)
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "over the limit" in result.stderr.splitlines()[-1]


def test_parquet_is_refused_from_its_footer():
    pd.DataFrame({"path": False}, index=range(1_000_001)).to_parquet("big.parquet")
    with pytest.raises(FlawlineError, match="1,000,000 rows"):
        cells.load(Path("big.parquet"))
