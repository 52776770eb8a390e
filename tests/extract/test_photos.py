import io
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from csan import CsanError
from csan.data.photos.load import is_one_photo, load_photo
from csan.data.photos.names import MAX_DEPTH, find_photos

RAMP = np.add.outer(np.arange(48) * 2, np.arange(64) * 2).astype(np.uint8)
GREY, COLOUR = Image.fromarray(RAMP), Image.fromarray(np.dstack([RAMP, 255 - RAMP, RAMP // 2]))


def encoded(image, kind, **options):
    out = io.BytesIO()
    if kind == "heic":
        pillow_heif.encode(image.mode, image.size, image.tobytes(), out, **options)
    else:
        image.save(out, Image.registered_extensions()[f".{kind}"], **options)
    return out.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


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
    Path(name).write_bytes(encoded(saved, name.rpartition(".")[2].lower()))
    assert list(find_photos([Path()])) == [name]
    assert distance(load_photo(Path(name)), meant) < 3


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "heic", "tif"])
def test_a_phone_photo_is_turned_upright(ending):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = load_photo(encoded(COLOUR.rotate(90, expand=True), ending, exif=exif.tobytes()))
    assert distance(photo, COLOUR) < 3
    assert distance(load_photo(photo), COLOUR) < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_turned_as_pillow_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(COLOUR, "png", exif=exif)
    assert distance(load_photo(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content)))) == 0


def test_a_mistyped_exif_tag_does_not_stop_the_turn():
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011B, 2, 4, b"300")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + tags + bytes(4)
    assert distance(load_photo(encoded(COLOUR.rotate(90, expand=True), "jpg", exif=exif)), COLOUR) < 3


def test_exif_that_is_cut_short_brings_no_python_warning(csan, backbone, recwarn):
    Path("a.jpg").write_bytes(encoded(COLOUR, "jpg", exif=b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2)))
    csan("extract", "a.jpg", "feats.h5", *backbone)
    assert not [each for each in recwarn if "EXIF" in str(each.message)]


def test_whole_pixels_are_read_whatever_their_metadata():
    png, srgb = encoded(COLOUR, "png"), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content in (
        encoded(COLOUR, "png", icc_profile=bytes(2 << 20)),
        png[:33] + png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4) + png[33:],
        png[:-12] + png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2 << 20))) + png[-12:],
        *(encoded(COLOUR, kind, exif=b"Exif\0\0not a directory") for kind in ("png", "webp", "jpg")),
        *(encoded(COLOUR.convert("CMYK"), "jpg", icc_profile=profile) for profile in (srgb, b"junk")),
    ):
        assert distance(load_photo(content), COLOUR) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_than_sixteen_fill_the_range(bits):
    grey, colour = ((np.asarray(each) / 255 * (2**bits - 1)).round().astype(np.uint16) for each in (GREY, COLOUR))
    assert distance(load_photo(encoded(Image.fromarray(grey), "png")), GREY) < 1
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in colour)
    chunks = {b"IHDR": struct.pack(">IIBB3x", 64, 48, 16, 2), b"IDAT": zlib.compress(rows), b"IEND": b""}
    assert distance(load_photo(b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks, chunks.values()))), COLOUR) < 1


def test_every_type_of_photo_gives_the_same_picture():
    COLOUR.save("a.png")
    content, (source, sink) = Path("a.png").read_bytes(), os.pipe()
    os.write(sink, content), os.close(sink)
    with Path("a.png").open("rb") as file, os.fdopen(source, "rb") as pipe:
        paths = "a.png", Path("a.png"), *os.scandir()
        for photo in (*paths, content, bytearray(content), io.BytesIO(content), file, pipe, COLOUR, np.array(COLOUR)):
            assert is_one_photo(photo)
            assert distance(load_photo(photo), COLOUR) == 0
        assert not file.closed
    with Path("a.png").open() as text, pytest.raises(CsanError, match='"rb"'):
        load_photo(text)
    for other in (None, 0, ["a.png"], {}):
        assert not is_one_photo(other)
        with pytest.raises(CsanError, match=f"not {type(other).__name__}"):
            load_photo(other)


def test_pillows_settings_are_left_alone():
    Path("a.heic").write_bytes(encoded(COLOUR, "heic"))
    program = (
        "from PIL import Image, ImageFile, PngImagePlugin as Png; Image.init()\n"
        "state = lambda: (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, Png.MAX_TEXT_CHUNK, *Image.OPEN)\n"
        "before = state()\n"
        "from csan.data.photos.load import load_photo\n"
        "assert load_photo('a.heic').size == (64, 48) and state() == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "bmp", "heic", "avif"])
def test_csans_limit_holds_and_not_pillows(kind, monkeypatch):
    content = encoded(COLOUR, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert distance(load_photo(content), COLOUR) < 3


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["jpg", "png", "webp", "gif"]), st.integers(0, 200), st.binary(min_size=1, max_size=1))
def test_a_damaged_photo_is_read_or_refused(kind, position, byte):
    content = encoded(COLOUR, kind)
    try:
        assert load_photo(content[:position] + byte + content[position + 1 :]).mode == "RGB"
    except CsanError as error:
        assert str(error)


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


def test_a_link_to_itself_is_one_unreadable_photo():
    Path("a.jpg").symlink_to("a.jpg"), Path("loop").symlink_to("loop"), GREY.save("b.jpg"), os.mkfifo("c.jpg")
    assert list(find_photos([Path()])) == ["a.jpg", "b.jpg"]
    with pytest.raises(CsanError, match="symbolic links"):
        load_photo("a.jpg")
    with pytest.raises(CsanError, match="no photo or folder loop"):
        find_photos([Path("loop")])


def test_folders_that_all_link_to_one_another_are_refused():
    for here in range(12):
        Path(f"d{here}").mkdir()
        for there in range(12):
            Path(f"d{here}/to{there}").symlink_to(f"../d{there}")
    with pytest.raises(CsanError, match="more than 64 routes"):
        find_photos([Path()])


def test_an_archive_is_to_be_unpacked():
    Path("shard.tar").write_bytes(bytes(257) + b"ustar" + bytes(250))
    for read, source in ((find_photos, [Path()]), (find_photos, [Path("shard.tar")]), (load_photo, "shard.tar")):
        with pytest.raises(CsanError, match="Unpack"):
            read(source)
