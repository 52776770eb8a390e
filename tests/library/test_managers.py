"""csan's sidecars among other programs' files."""

import errno
import os
import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from csan import files
from tests.photos import TXT, XMP, exiftool, photos, tags, xmp_packet
from tests.raw import write_raw

RENEW = ("--overwrite", "--sentence-case")


def descriptions():
    return {path.name: tags(path).get("Description") for path in Path("lib").glob("*.xmp")}


@pytest.mark.parametrize("long", [(), ("--long-names",)])
def test_a_raw_file_and_its_jpeg_are_one_picture(csan, album, long):
    photos("lib", ["a.JPG", "b.jpg"])
    for number, name in enumerate(["a.NEF", "b.dng", "c.dng"], 10):
        write_raw(f"lib/{name}", Image.open(f"images/scene-{number:03}.png").convert("RGB").resize((48, 48)))
    exiftool("-overwrite_original", "-Description=Ours", "lib/b.jpg")
    found = {Path(each["image"]).name: each["caption"] for each in csan("caption", "lib", "--json").json}
    assert found["a.NEF"] == found["a.JPG"] != csan("caption", "lib/a.NEF").out.strip()
    pair, alone = (["a.JPG.xmp", "a.NEF.xmp"], "c.dng.xmp") if long else (["a.xmp"], "c.xmp")
    csan("caption", "lib", *XMP, *long)
    assert descriptions() == dict.fromkeys(pair, found["a.JPG"]) | {alone: found["c.dng"]}
    for name in ("a.NEF", "a.JPG"):
        Path("fixed.csv").write_text(f"image,caption\n{name},Typed for {name}\n")
        csan("caption", "lib", *XMP, *long, "--corrections", "fixed.csv")
        assert descriptions() == dict.fromkeys(pair, f"Typed for {name}") | {alone: found["c.dng"]}


def test_a_raw_file_keeps_the_short_name_beside_its_export(csan, album):
    photos("lib", ["a.tif"])
    write_raw("lib/a.dng", Image.new("RGB", (48, 32)))
    Path("fixed.csv").write_text("image,caption\na.dng,Ours\n")
    csan("caption", "lib", *XMP, "--corrections", "fixed.csv")
    csan("caption", "lib", *XMP, *RENEW)
    export = csan("caption", "lib/a.tif", "--sentence-case").out.strip()
    assert descriptions() == {"a.xmp": "Ours", "a.tif.xmp": export}


def test_a_video_or_a_backup_is_no_rival_for_a_sidecar(csan, album):
    photos("lib", ["a.jpg", "b.jpg"])
    for name in ("a.MOV", "a.AAE", "b.mp4", "b.jpg_original"):
        Path("lib", name).touch()
    Path("lib/a.xmp").write_text(xmp_packet(description="Ours"))
    csan("caption", "lib", *XMP)
    assert descriptions() == {"a.xmp": "Ours", "b.xmp": csan("caption", "lib/b.jpg").out.strip()}


def test_a_copy_that_a_manager_made_without_the_marks_is_still_the_model_s(csan, tagged_album):
    photos("lib", ["a.jpg", "b.jpg"])
    csan("caption", "lib", *XMP, "--keywords")
    for name in "ab":
        exiftool("-tagsFromFile", f"lib/{name}.xmp", "-XMP-dc:all", "-Rating=1", f"lib/{name}.jpg.xmp")
    Path("fixed.csv").write_text("image,caption\na.jpg,Ours\n")
    csan("caption", "lib", *XMP, "--corrections", "fixed.csv")
    csan("clean", "lib")
    assert descriptions() == {"a.xmp": "Ours", "a.jpg.xmp": "Ours", "b.jpg.xmp": None}
    assert "Subject" not in tags("lib/a.jpg.xmp") | tags("lib/b.jpg.xmp")


def test_the_second_field_only_hides_a_camera_s_text_and_gives_way_to_an_edit(csan, album):
    photos("lib", ["plain.jpg", "camera.jpg"])
    exiftool("-overwrite_original", "-EXIF:ImageDescription=SONY DSC", "lib/camera.jpg")
    csan("caption", "lib", *XMP)
    assert "ImageDescription" not in tags("lib/plain.xmp")
    assert tags("lib/camera.xmp")["ImageDescription"] == descriptions()["camera.xmp"]
    exiftool("-overwrite_original", "-XMP-dc:Description=Edited", "lib/camera.xmp")
    csan("caption", "lib", *XMP, *RENEW)
    assert (descriptions()["camera.xmp"], tags("lib/camera.xmp").get("ImageDescription")) == ("Edited", None)


def test_copying_a_sidecar_keeps_the_photo_s_keywords_and_the_stored_name_is_still_read(csan, tagged_album):
    photos("lib", ["a.jpg"])
    exiftool("-overwrite_original", "-IPTC:Keywords=Holiday", "lib/a.jpg")
    csan("caption", "lib", *XMP, "--keywords")
    sidecar = Path("lib/a.xmp")
    sidecar.write_text(older := sidecar.read_text().replace("csan:ModelKeywords", "csan:Keywords"))
    assert "Keywords" in tags(sidecar)
    csan("clean", "lib")
    assert tags(sidecar)["Subject"] == "Holiday"
    sidecar.write_text(older)
    csan("caption", "lib", *XMP, "--overwrite")
    exiftool("-overwrite_original", "-tagsFromFile", sidecar, "lib/a.jpg")
    assert tags("lib/a.jpg")["Keywords"] == "Holiday"


def test_the_documented_line_embeds_every_caption(csan, album):
    names = ["a.jpg", "b.jpeg", "c.JPG", "c.png", "in/d.tif", "none.jpg"]
    photos("photos", names)
    csan("caption", "photos", *XMP, "--exclude", "none.jpg")
    manual = (Path(__file__).parents[2] / "docs/review.md").read_text("utf-8")
    for line in re.findall(r"^exiftool (.*)", manual.replace("\\\n", ""), re.MULTILINE):
        exiftool(*shlex.split(line))
    found = {Path(each["image"]).as_posix(): each["caption"] for each in csan("caption", "photos", "--json").json}
    assert {name: tags(name).get("Description") for name in found} == found | {"photos/none.jpg": None}


@pytest.mark.parametrize(("options", "ending"), [(XMP, "xmp"), (TXT, "txt")])
def test_a_sidecar_keeps_its_owner_attributes_and_links(csan, album, options, ending):
    photos("lib", ["a.jpg", "b.jpg"])
    owner = (1026, 100) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in Path("lib").iterdir():
        os.chown(path, *owner)
        path.chmod(0o660)
    csan("caption", "lib", *options)
    one, other = Path(f"lib/a.{ending}"), Path(f"lib/b.{ending}")
    Path("link").hardlink_to(one)
    os.setxattr(other, "user.colour", b"red")
    for more in (RENEW, RENEW[:1]):  # longer, and then shorter
        before = one.read_bytes()
        csan("caption", "lib", *options, *more)
        assert Path("link").read_bytes() == one.read_bytes() != before
        assert os.getxattr(other, "user.colour") == b"red"
    found = {(each.st_uid, each.st_gid, each.st_mode & 0o777) for each in map(Path.stat, Path("lib").iterdir())}
    assert found == {(*owner, 0o660)}


@pytest.mark.parametrize("options", [XMP, TXT])
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_stops_the_run(csan, album, monkeypatch, options, number):
    photos("lib", ["a.jpg", "b.jpg"])

    def refuse(_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(files.os, "fsync", refuse)
    outcome = csan.attempt("caption", "lib", *options)
    assert (outcome.status, outcome.err.count(os.strerror(number)), "left out" in outcome.err) == (1, 1, False)
