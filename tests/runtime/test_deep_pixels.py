"""Files of more than 8 bits, in each way that cameras and ImageJ store them."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from flawline.runtime.decode import decode, extents, probe
from flawline.runtime.levels import levels_for
from flawline.runtime.masks import marked

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = RGB[..., 0]
WIDE = GREY.astype(np.int64)


def shown(source, **levels):
    (page,) = decode(source, colour=False, **levels)
    return np.asarray(page.image)


def trained_on(paths):
    black, white = levels_for([extent for path in paths for extent in extents(path)])
    return [shown(path, black=black, white=white).astype(int) for path in paths]


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize(
    "values",
    [
        (WIDE * 257).astype("u2"),
        (WIDE * 257 - 32768).astype("i2"),
        *[WIDE.astype(kind) for kind in ("u4", "i4", "f4", "f8")],
    ],
    ids=lambda values: str(values.dtype),
)
def test_every_kind_of_tiff_gives_the_picture_that_a_viewer_shows(
    tmp_path, values, photometric, compression, byteorder
):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, values, photometric=photometric, compression=compression, byteorder=byteorder)
    assert np.array_equal(shown(path), GREY if photometric == "minisblack" else 255 - GREY)
    assert probe(path) == ((20, 12), False, True)


@pytest.mark.parametrize("values", [(WIDE * 257).astype("u2"), WIDE.astype("f4")], ids=["u2", "f4"])
def test_lzw_with_white_as_zero(tmp_path, values):
    Image.fromarray(values).save(path := tmp_path / "a.tif", compression="tiff_lzw", tiffinfo={262: 0})
    assert np.array_equal(shown(path), 255 - GREY)
    assert np.array_equal(shown(Image.open(path)), 255 - GREY)


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"planarconfig": "separate"}, {"tile": (16, 16)}])
def test_deep_colour_in_any_arrangement(tmp_path, options):
    values = RGB.astype("u2") * 257
    values = np.moveaxis(values, 2, 0) if "planarconfig" in options else values
    tifffile.imwrite(path := tmp_path / "a.tif", values, photometric="rgb", **options)
    assert np.array_equal(decode(path, colour=True)[0].image, RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_files_are_turned_upright(tmp_path, orientation):
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(path := tmp_path / "a.tif", GREY.astype("u2") * 257, extratags=tags)
    image = Image.fromarray(GREY)
    image.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(image)
    assert np.array_equal(shown(path), upright) and probe(path).size == upright.size


@pytest.mark.parametrize("magic, picture", [("P5", GREY), ("P6", RGB), ("P2", GREY), ("P3", RGB)])
def test_12_bit_pgm_and_ppm_match_a_png_of_the_same_counts(tmp_path, magic, picture):
    counts = (picture * (4095 / 255)).round().astype(">u2")
    body = counts.tobytes() if magic in ("P5", "P6") else " ".join(map(str, counts.ravel())).encode()
    (path := tmp_path / "a.pnm").write_bytes(f"{magic}\n# camera 2\n20 12\n4095\n".encode() + body)
    cv2.imwrite(str(png := tmp_path / "a.png"), counts.astype("u2"))
    assert levels_for(extents(path)) == levels_for(extents(png)) == (None, 4095)
    for white in (4095, 65535, None):
        assert np.array_equal(decode(path, colour=picture.ndim == 3, white=white)[0].image, picture)


@pytest.mark.parametrize(
    "kind, low, high",
    [
        ("f4", 0, 38),
        ("f4", 0, 0.02),
        ("f4", -3, 5),
        ("f4", 291, 305),
        ("i2", -900, 2000),
        ("u2", 29000, 31000),
    ],
)
def test_physical_units_share_one_scale_that_fills_the_range(tmp_path, kind, low, high):
    paths = [tmp_path / "full.tif", tmp_path / "dim.tif"]
    for path, gain in zip(paths, (1, 0.04), strict=True):
        tifffile.imwrite(path, (low + GREY / 255 * gain * (high - low)).astype(kind))
    full, dim = trained_on(paths)
    assert np.ptp(full) > 200 and np.corrcoef(full.ravel(), GREY.ravel())[0, 1] > 0.999
    assert np.ptp(dim) < 12 and abs(dim.min() - full.min()) <= 1


@pytest.mark.parametrize("hole", [np.nan, -9999, -3.4e38])
def test_holes_in_a_height_map_do_not_set_the_scale(tmp_path, hole):
    heights = GREY.astype("f4") / 10
    heights[:3] = hole
    tifffile.imwrite(path := tmp_path / "a.tif", heights)
    (pixels,) = trained_on([path])
    assert not pixels[:3].any() and np.abs(pixels[3:] - GREY[3:]).max() <= 2


@pytest.mark.parametrize("kind", ["bool", "u1", "u2", "f4"])
@pytest.mark.parametrize("background_is_stored_as_0", [True, False])
def test_masks_with_white_as_zero_mark_only_the_flaw(tmp_path, kind, background_is_stored_as_0):
    for flawed in (True, False):
        flaw = np.zeros((12, 20), bool)
        flaw[3:5, 4:9] = flawed
        values = flaw if background_is_stored_as_0 else ~flaw
        tifffile.imwrite(path := tmp_path / "a.tif", (values * 255).astype(kind), photometric="miniswhite")
        assert np.array_equal(marked(path), flaw)
