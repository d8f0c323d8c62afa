"""Partly written files, and complete files that resemble them."""

import io
from functools import partial

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from flawline.runtime.decode import decode, stored_values
from flawline.runtime.integrity import ZeroTailGuard
from flawline.support.errors import FlawlineError

GREY = np.random.default_rng(0).integers(40, 200, (101, 160), np.uint8)
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
read_pages = partial(decode, colour=False)


def save_with_pillow(pixels, path, **options):
    Image.fromarray(pixels).save(path, **options)


def save_with_tifffile(pixels, path, **options):
    tifffile.imwrite(path, pixels, **options)


WRITERS = {
    "grey.png": partial(save_with_pillow, GREY),
    "deep.png": partial(save_with_pillow, GREY * np.uint16(257)),
    "fine.jpg": partial(save_with_pillow, GREY, quality=100),
    "grey.bmp": partial(save_with_pillow, GREY),
    "colour.bmp": partial(save_with_pillow, RGB),
    "grey.pgm": partial(save_with_pillow, GREY),
    "raw.tif": partial(save_with_pillow, RGB),
    "deep.tif": partial(save_with_tifffile, GREY * np.uint16(16)),
    "deflate.tif": partial(save_with_tifffile, GREY, compression="zlib"),
    "stack.tif": partial(save_with_tifffile, np.stack([GREY] * 5)),
    "pages.tif": partial(
        save_with_pillow,
        GREY,
        save_all=True,
        append_images=[Image.fromarray(GREY)] * 2,
        compression="tiff_lzw",
    ),
}


def write_partly(path, fraction, preallocated=True):
    data = path.read_bytes()
    written = data[: int(len(data) * fraction)]
    path.write_bytes(written.ljust(len(data), b"\0") if preallocated else written)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("preallocated", [True, False])
def test_a_partly_written_file_is_refused_by_name(tmp_path, name, preallocated):
    for fraction in (0.3, 0.55, 0.9):  # In mid-row, for the uncompressed formats.
        WRITERS[name](path := tmp_path / name)
        assert read_pages(path)
        write_partly(path, fraction, preallocated)
        for read in (read_pages, stored_values):
            with pytest.raises(FlawlineError, match=name):
                read(path)


def make_images_with_margins():
    images = {"black": np.zeros_like(GREY)}
    for name, box in {"side": (0, 0, 90, 100), "letterbox": (0, 30, 159, 70), "box": (9, 9, 99, 60)}.items():
        ImageDraw.Draw(mask := Image.new("L", GREY.shape[::-1])).rectangle(box, 1)
        images[name] = GREY * mask
    ImageDraw.Draw(mask := Image.new("L", GREY.shape[::-1])).ellipse((-20, 10, 180, 90), 1)
    images["vignette"] = GREY * mask
    for angle in (0.5, 2, 30):
        images[f"rotated {angle}"] = np.asarray(Image.fromarray(images["letterbox"]).rotate(angle))
    images["resampled"] = cv2.resize(images["letterbox"], (211, 147), interpolation=cv2.INTER_LANCZOS4)
    save_with_pillow(images["letterbox"], jpeg := io.BytesIO(), format="JPEG")
    images["once a JPEG"] = np.asarray(Image.open(jpeg))
    images["dark noise"] = images["letterbox"] % 16 * (images["letterbox"] > 150)
    images["mask"] = np.where(images["letterbox"] > 0, 255, 0).astype(np.uint8)
    images["mask"][[30, 70], 80:] = 0
    return images


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "pgm"])
def test_black_margins_and_masks_are_read_unchanged(tmp_path, suffix):
    for name, pixels in make_images_with_margins().items():
        save_with_pillow(pixels, path := tmp_path / f"{name}.{suffix}")
        assert np.array_equal(read_pages(path)[0].image, pixels)


@pytest.mark.parametrize("name", ["grey.png", "fine.jpg", "grey.bmp", "raw.tif", "deflate.tif"])
def test_padding_after_a_complete_image_is_ignored(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    [expected] = read_pages(path)
    path.write_bytes(path.read_bytes() + bytes(5000))
    assert read_pages(path)[0].image == expected.image


@pytest.mark.parametrize("suffix", ["bmp", "tif", "webp"])
def test_the_guard_refuses_an_ambiguous_tail_until_the_file_is_complete(tmp_path, suffix):
    read, path = ZeroTailGuard(read_pages), tmp_path / f"frame.{suffix}"
    save_with_pillow(GREY, path)
    complete = path.read_bytes()
    path.write_bytes(complete[: -30 * 160].ljust(len(complete), b"\0"))  # 30 whole rows, if uncompressed
    assert read_pages(path)
    for _ in range(3):
        with pytest.raises(FlawlineError, match=r"frame.*partly written"):
            read(path)
    path.write_bytes(complete)
    assert read(path)


def test_the_guard_accepts_a_margin_that_repeats_and_refuses_a_longer_tail(tmp_path):
    read, accepted = ZeroTailGuard(read_pages), []
    for index, (suffix, margin) in enumerate([("bmp", 20)] * 3 + [("bmp", 50), ("png", 70), ("bmp", 0)]):
        pixels = GREY.copy()
        pixels[:margin] = 0  # BMP stores the top row last.
        save_with_pillow(pixels, path := tmp_path / f"{index}.{suffix}")
        try:
            accepted.append(bool(read(path)))
        except FlawlineError:
            accepted.append(False)
    assert accepted == [False, True, True, False, True, True]
