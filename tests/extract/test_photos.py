import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from csan import CsanError
from csan.data.photo_names import MAX_DEPTH, find_photos
from csan.extract.photos import load_photo

RAMP = np.add.outer(np.arange(48) * 2, np.arange(64) * 2).astype(np.uint8)
GREY, COLOUR = Image.fromarray(RAMP), Image.fromarray(np.dstack([RAMP, 255 - RAMP, RAMP // 2]))


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b.convert("RGB"), float)).mean()


@pytest.mark.parametrize(
    ("name", "saved", "meant"),
    [
        *((f"a.{each}", COLOUR, COLOUR) for each in ("JPG", "png", "webp", "TIFF", "bmp", "heic", "avif")),
        ("grey.jpg", GREY, GREY),
        ("palette.png", COLOUR.quantize(256), COLOUR),
        ("palette.gif", COLOUR.quantize(256), COLOUR),
        ("alpha.png", COLOUR.convert("RGBA"), COLOUR),
        ("grey-alpha.png", GREY.convert("LA"), GREY),
        ("clear.png", Image.new("RGBA", (8, 8)), Image.new("RGB", (8, 8), "white")),
        ("cmyk.jpg", COLOUR.convert("CMYK"), COLOUR),
        ("cmyk.tif", COLOUR.convert("CMYK"), COLOUR),
        ("deep.png", Image.fromarray(RAMP.astype(np.uint16) * 257), GREY),
        ("deep.tif", Image.fromarray(RAMP.astype(np.uint16) * 257), GREY),
        ("float.tif", Image.fromarray(RAMP.astype(np.float32) / 255), GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_photo_gives_its_picture_in_rgb(name, saved, meant):
    saved.save(name)
    assert list(find_photos([Path()])) == [name]
    assert distance(load_photo(Path(name)), meant) < 3


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "heic", "tif"])
def test_a_phone_photo_is_turned_upright(ending):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.rotate(90, expand=True).save(f"a.{ending}", exif=exif.tobytes())
    assert distance(load_photo(f"a.{ending}"), COLOUR) < 3


def test_a_cut_or_empty_file_is_refused():
    COLOUR.save("a.jpg")
    whole = Path("a.jpg").read_bytes()
    for content in (whole[:-150], b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n"):
        Path("a.jpg").write_bytes(content)
        with pytest.raises(CsanError, match=r"truncated|not a photo"):
            load_photo("a.jpg")


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    GREY.save("a.png")
    content = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    Path("a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(CsanError, match="250 megapixels"):
        load_photo("a.png")


def test_ids_are_distinct_and_litter_is_ignored():
    kept = ["a.1.jpg", "a.2.jpg", "x/1.jpg", "y/1.jpg", "y/z/[my] caf\u00e9 (1).JPEG"]
    for name in [*kept, ".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/b.jpg", ".git/c.jpg"]:
        path = Path(name.replace("\u00e9", "e\u0301"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert list(find_photos([Path()])) == kept
    assert list(find_photos([Path("x"), Path("y")])) == kept[2:]


def test_a_circle_of_links_ends_and_depth_has_a_limit():
    Path("x").mkdir(), Path("x/a.jpg").touch(), Path("x/again").symlink_to(Path.cwd(), target_is_directory=True)
    assert list(find_photos([Path()])) == ["x/a.jpg"]
    Path(*"d" * (MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(CsanError, match="64 folders deep"):
        find_photos([Path()])
