import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

from flawline.runtime.decode import decode, extents, probe
from flawline.runtime.files import find_images, walk
from flawline.runtime.geometry import Geometry
from flawline.runtime.levels import levels_for
from flawline.support.errors import FlawlineError

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (64, 48))
GREY = np.asarray(Image.fromarray(RGB).convert("L"))


def pixels(source, colour=True, **options):
    (page,) = decode(source, colour=colour, **options)
    assert page.image.mode == ("RGB" if colour else "L")
    return np.asarray(page.image).astype(int)


@pytest.mark.parametrize(
    "format, mode, error",
    [
        *[(format, "RGB", 0) for format in ("PNG", "BMP", "TIFF", "PPM")],
        *[("JPEG", "RGB", 3), ("WEBP", "RGB", 3), ("JPEG", "CMYK", 3), ("TIFF", "CMYK", 0)],
        *[("PNG", "RGBA", 0), ("PNG", "P", 18), ("GIF", "RGB", 6), ("TIFF", "LAB", 2)],
    ],
)
def test_same_picture_in_any_format_under_a_wrong_extension(tmp_path, format, mode, error):
    options = {"quality": 95} if format in ("JPEG", "WEBP") else {}
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / "a ${x} é图.JPG", format, **options)
    assert np.abs(pixels(path) - RGB).mean() <= error
    assert np.abs(pixels(str(path), colour=False) - GREY).mean() <= error
    assert np.array_equal(pixels(Image.open(path)), pixels(path))
    assert (probe(path), extents(path)) == (((64, 48), True, False), [])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=image.getexif())
    upright = ImageOps.exif_transpose(image)
    assert np.abs(pixels(path) - upright).mean() < 5
    assert np.abs(pixels(Image.open(path)) - upright).mean() < 5
    assert probe(path).size == decode(path, colour=False)[0].size == upright.size


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_turned_grey_tiff(tmp_path, compression, dtype):
    Image.fromarray(GREY.astype(dtype)).save(
        path := tmp_path / "a.tif", tiffinfo={274: 6}, compression=compression
    )
    assert np.array_equal(pixels(path, colour=False, white=255), np.rot90(GREY, -1))


def test_damaged_exif_is_ignored(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert np.array_equal(pixels(path), RGB)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(
    "picture", [GREY, RGB, np.dstack([RGB, np.full_like(GREY, 255)])], ids=["L", "RGB", "RGBA"]
)
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_data_keeps_its_contrast(tmp_path, suffix, picture, white):
    deep = (picture * (white / 255)).round().astype(np.uint16)
    colour = deep.ndim == 3
    cv2.imwrite(
        path := str(tmp_path / f"a.{suffix}"), deep[..., [2, 1, 0, 3][: deep.shape[2]]] if colour else deep
    )
    assert probe(path) == ((64, 48), colour, True)
    assert levels_for(extents(path)) == (None, white)
    for source in (path, deep, Image.open(path)):
        assert np.array_equal(
            pixels(source, colour, white=white if white == 4095 else None), RGB if colour else GREY
        )


def test_one_scale_for_dark_and_overexposed_images():
    assert pixels(np.full((2, 2), 160, np.uint16), white=4095).max() == 10
    assert pixels(np.full((2, 2), 9000, np.uint16), white=4095).min() == 255
    assert pixels(np.full((2, 2), 160, np.uint8), white=4095).max() == 160


@pytest.mark.parametrize("array", [GREY[..., None], GREY / 255, GREY.astype(np.float32), GREY.astype(int)])
def test_arrays(array):
    assert np.array_equal(pixels(array, colour=False), GREY)


def test_booleans_and_holes():
    assert pixels(np.array([[True, False]]), False).tolist() == [[255, 0]]
    assert pixels(np.array([[np.nan, np.inf, -1, 1]]), False).tolist() == [[0, 255, 0, 255]]


@pytest.mark.parametrize("array", [np.zeros((3, 8, 8)), np.zeros(5), np.zeros((0, 4)), np.array([["a"]])])
def test_unusable_arrays(array):
    with pytest.raises(FlawlineError, match="the array"):
        decode(array, colour=True)


def test_tiff_pages_without_thumbnails(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(path := tmp_path / "a.tif", True) as file:
        for picture, kind in [(RGB, 0), (RGB[::4, ::4], 1), (GREY.T, 2)]:
            Image.fromarray(picture).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    first, second = decode(path, colour=False)
    assert np.array_equal(first.image, GREY) and np.array_equal(second.image, GREY.T)


def test_deep_colour_pages(tmp_path):
    pages = [RGB, RGB[::-1]]
    cv2.imwritemulti(path := str(tmp_path / "a.tif"), [page[..., ::-1].astype(np.uint16) for page in pages])
    assert np.array_equal([np.asarray(page.image) for page in decode(path, colour=True, white=255)], pages)


@pytest.mark.parametrize("format", ["GIF", "PNG", "MPO"])
def test_animations_give_their_first_frame(tmp_path, format):
    Image.fromarray(GREY).save(
        path := tmp_path / "a", format, save_all=True, append_images=[Image.new("L", (64, 48))]
    )
    assert np.abs(pixels(path, colour=False) - GREY).mean() < 2


@pytest.mark.parametrize(
    "factor, reduced", [(1, (401, 801)), (0.51, (401, 801)), (0.26, (201, 401)), (0.2, (101, 201))]
)
def test_jpeg_is_never_reduced_below_what_is_asked(tmp_path, factor, reduced):
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (801, 401)).save(path := tmp_path / "a.jpg", exif=exif)
    (page,) = decode(path, colour=True, scale=lambda width, height: factor * (width < height))
    assert (page.size, page.image.size) == ((401, 801), reduced)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.webp", "deep.png", "deep.tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_truncated_files_are_named(tmp_path, name, share):
    cv2.imwrite(str(path := tmp_path / name), RGB * np.uint16(257) if "deep" in name else RGB)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(FlawlineError, match=name):
        decode(path, colour=True)


@pytest.mark.parametrize("call", [probe, extents, lambda path: decode(path, colour=False)])
@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [13_100, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, call, side):
    with pytest.raises(FlawlineError, match=r"huge\.png.*limit"):
        call(claiming(side, tmp_path / "huge.png"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_refusal_under_a_memory_cap(tmp_path):
    code = """
import resource, sys
from flawline.runtime.decode import decode
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 50_000_000,) * 2)
decode(sys.argv[1], colour=True)
"""
    path = claiming(13_100, tmp_path / "huge.png")
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert "over the limit" in result.stderr.splitlines()[-1]


def test_line_scan_strip(tmp_path):
    Image.new("L", (16_000, 256), 9).save(path := tmp_path / "strip.tif")
    assert pixels(path, colour=False).shape == (256, 16_000)


@pytest.mark.parametrize("size", [(20_000_000, 1), (1, 20_000_000), (100_001, 2)])
def test_an_extreme_aspect_ratio_is_refused_from_the_header(tmp_path, size):
    path = claiming(size[0], tmp_path / "thin.png", size[1])
    for source in (path, Image.open(path), np.broadcast_to(np.uint8(0), size[::-1])):
        with pytest.raises(FlawlineError, match="aspect ratio is over the limit"):
            decode(source, colour=False)
    assert pixels(np.ones((1, 32_768), np.uint8), colour=False).shape == (1, 32_768)


def test_padding_counts_towards_the_pixel_limit():
    geometry = Geometry(mode="tiles", colour=False, size=(256, 256), tile=256)
    with pytest.raises(FlawlineError, match="over the limit"):
        geometry.views(np.zeros((16, 700_000), np.uint8))


@pytest.mark.parametrize("value", [-5.0, -1e-9, 0.0, 0.5, 3e6])
def test_a_constant_float_image_has_a_range(tmp_path, value):
    Image.fromarray(np.full((8, 8), value, np.float32)).save(path := tmp_path / "a.tif")
    black, white = levels_for(extents(path))
    assert black < white and np.ptp(pixels(path, black=black, white=white)) == 0


def claiming(side, path, height=None):
    """A tiny PNG whose header says that it is huge."""
    Image.new("L", (1, 1)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, height or side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


def test_missing_file_and_folder(tmp_path):
    for path in (tmp_path / "gone.png", tmp_path):
        with pytest.raises(FlawlineError, match=path.name):
            decode(path, colour=True)


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_walk_skips_clutter_and_loops(tmp_path):
    touch(tmp_path, "b/2.png a.PNG .h.png ._a.png __MACOSX/a.png b/Thumbs.db b/.ipynb_checkpoints/a.png")
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert list(walk(tmp_path)) == [tmp_path / "a.PNG", tmp_path / "b/2.png"]


@pytest.mark.parametrize(
    "images, others",
    [
        ("a.jpg b.JPG", "a_mask.png b_GT.png lost_mask.png notes.txt"),
        ("images/x/a.jpg", "masks/x/a.png masks/x/lost.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("nut/test/cut/0.png nut/train/good/0.png", "nut/ground_truth/cut/0_mask.png"),
        ("solder_mask/1.png scratch/1.png torn_label.jpg", ""),
        ("mask/1.png scratch/1.png", ""),
    ],
)
def test_masks_are_not_images(tmp_path, images, others):
    touch(tmp_path, f"{images} {others}")
    expected = sorted(tmp_path / name for name in images.split())
    assert find_images([tmp_path, tmp_path / "named_mask.png"]) == [*expected, tmp_path / "named_mask.png"]
