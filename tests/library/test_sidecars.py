"""One rule for whose text it is, for XMP and .txt alike."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from csan.data.photos import metadata
from csan.files import digest, memo_path, remember
from csan.inference.generation import Caption
from csan.library import texts
from csan.library.clean import clean
from csan.library.corrections import Corrections
from csan.library.photos import photos_in
from csan.library.sidecars import SidecarOptions, SidecarWriter
from tests.photos import TXT, XMP, exiftool, photos, tags, xmp_packet

TYPED = "Zoë's\tcafé\n£5\u00a0a cup"
FIXED = ("--corrections", "fixed.csv")


class Kind:
    def __init__(self, options, ending):
        self.options, self.ending = options, ending

    def put(self, name, text):
        content = xmp_packet(description=text) if self.ending == "xmp" else text
        Path("lib", f"{name}.{self.ending}").write_text(content, "utf-8")

    def read(self):
        paths = sorted(Path("lib").glob(f"*.{self.ending}"))
        if self.ending == "txt":
            return {path.stem: path.read_text("utf-8").removesuffix("\n") for path in paths}
        return {path.stem: "|".join(metadata.read_xmp(path).descriptions) for path in paths}


@pytest.fixture(params=["xmp", "txt"])
def kind(request, album):
    photos("lib", ["a.jpg", "b.jpg", "c.jpg"])
    return Kind(XMP if request.param == "xmp" else TXT, request.param)


def correct(*rows, name="fixed.csv"):
    Path(name).write_text("\n".join(["image,caption,checked", *rows]), "utf-8")


def model_s(csan, *options):
    return {Path(each["image"]).stem: each["caption"] for each in csan("caption", "lib", "--json", *options).json}


def saved_file(outcome):
    return re.search(r"replaced-texts\S+\.csv", outcome.err)[0]


def test_overwrite_renews_the_model_s_text_and_overwrite_all_can_be_undone(csan, kind):
    kind.put("a", "1987")
    correct(f'b.jpg,"{TYPED}",')
    csan("caption", "lib", *kind.options, *FIXED)
    people_s = {"a": "1987", "b": TYPED}
    assert kind.read() == model_s(csan) | people_s
    csan("caption", "lib", *kind.options, "--sentence-case")
    assert kind.read() == model_s(csan) | people_s
    csan("caption", "lib", *kind.options, "--sentence-case", "--overwrite")
    assert kind.read() == model_s(csan, "--sentence-case") | people_s
    assert not Path("replaced-texts").exists()

    saved = saved_file(csan("caption", "lib", *kind.options, "--overwrite-all"))
    assert kind.read() == model_s(csan)
    csan("caption", "lib", *kind.options, "--corrections", saved)
    assert kind.read() == model_s(csan) | people_s
    csan("clean", "lib")
    assert kind.read() == people_s


def test_nothing_is_replaced_that_could_not_be_saved_first(csan, kind):
    kind.put("a", "Ours")
    Path("replaced-texts").touch()
    assert "1 photo was left out" in csan.error("caption", "lib", *kind.options, "--overwrite-all")
    assert kind.read()["a"] == "Ours"


def test_a_text_file_that_is_not_utf8_stays(csan, album):
    photos("lib", ["a.jpg"])
    Path("lib/a.txt").write_bytes(b"caf\xe9")
    csan("caption", "lib", *TXT, "--overwrite")
    csan.error("caption", "lib", *TXT, "--overwrite-all")
    assert Path("lib/a.txt").read_bytes() == b"caf\xe9"


def test_a_withdrawn_correction_leaves_the_sidecar_and_is_not_lost(csan, kind):
    correct("a.jpg,First,", "b.jpg,Second,", "c.jpg,Third,")
    csan("caption", "lib", *kind.options, *FIXED)
    correct("c.jpg,Third,", name="other.csv")
    csan("caption", "lib", *kind.options, "--corrections", "other.csv", "--overwrite")
    assert kind.read() == {"a": "First", "b": "Second", "c": "Third"}
    correct("a.jpg,First,false", "c.jpg,Changed,")
    outcome = csan("caption", "lib", *kind.options, *FIXED)
    assert kind.read() == model_s(csan) | {"c": "Changed"}
    assert re.findall(r'jpg","(\w+)', Path(saved_file(outcome)).read_text("utf-8")) == ["Second", "Third"]

    correct("c.jpg,Changed,no")
    csan("caption", "lib", *kind.options, *FIXED, "--min-confidence", 1)
    assert "c" not in kind.read()


def test_an_accepted_caption_is_a_person_s(csan, kind):
    csan("caption", "lib", *kind.options)
    correct(f"a.jpg,{(text := kind.read()['a'])},true")
    csan("caption", "lib", *kind.options, *FIXED)
    csan("clean", "lib")
    assert kind.read() == {"a": text}


def test_an_unsure_caption_is_held_back_and_counted(csan, kind, monkeypatch):
    found = sorted(csan("caption", "lib", "--json").json, key=lambda each: each["confidence"])
    least, middle, most = (Path(each["image"]).stem for each in found)
    monkeypatch.setattr("csan.inference.captioner.least_confidence", lambda *_: found[2]["confidence"])
    correct(f"{least}.jpg,Ours,")
    assert re.search(rf"Held back.*: 1 photo \(lib.{middle}", csan("caption", "lib", *kind.options[:2], *FIXED).err)
    assert kind.read().keys() == {least, most}
    csan("caption", "lib", *kind.options[:2], "--min-confidence", found[1]["confidence"])
    assert len(kind.read()) == 3
    assert "for sidecar files" in csan.error("caption", "lib", "--min-confidence", 0.5)


def test_marks_from_the_first_release_are_read_and_may_be_on_corrections(csan, kind):
    older = {"a": "a dog on a bed", "b": "Gran at the lake, 1987", "c": "our old dog"}
    for name, text in older.items():
        mark = f'xmlns:csan="urn:csan:xmp:1/" csan:DescriptionDigest="{digest(text)[:16]}"'
        Path("lib", f"{name}.{kind.ending}").write_text(xmp_packet(mark, text) if kind.ending == "xmp" else f"{text}\n")
    remember(memo_path("sidecars", Path("lib")), {f"{name}.txt": digest(text) for name, text in older.items()})
    saved = saved_file(csan("caption", "lib/a.jpg", "lib/b.jpg", *kind.options, "--overwrite"))
    assert kind.read() == older | {"a": model_s(csan)["a"]}
    assert older["a"] in Path(saved).read_text("utf-8")
    saved = saved_file(csan("clean", "lib"))
    assert kind.read() == {"b": older["b"]}
    correct("b.jpg,Newer,")
    csan("caption", "lib", *kind.options, "--corrections", saved, *FIXED)
    assert kind.read() == {"a": model_s(csan)["a"], "b": "Newer", "c": older["c"]}


def with_exif(description, make=""):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription], exif[ExifTags.Base.Make] = description.encode(), make
    Image.new("RGB", (8, 8)).save("a.jpg", exif=exif)
    return [each.text for each in texts.XmpFiles().texts(Path("a.jpg"))]


@pytest.mark.parametrize("text", ["1987", "❤️🎂", "Kodak, 1952", ":)", "Dav", "Our first camera", "IMG 2"])
def test_a_person_s_words_in_exif_count(text):
    assert with_exif(text, "Kodak") == [text]


@pytest.mark.parametrize("text", ["dav", "My beautiful picture", "SONY DSC", "DCIM\\100GOPRO", "  ", "Acme Camera"])
def test_a_camera_s_words_do_not(text):
    assert with_exif(text, "ACME") == []


@pytest.mark.parametrize("typed", ["1987", "❤️🎂", "Kodak, 1952", "<!-- by hand -->Gran", "SONY DSC", "<b>Gran</b>"])
def test_any_words_in_a_sidecar_are_a_person_s(typed):
    with_exif("")
    Path("a.xmp").write_text(xmp_packet(description=typed), "utf-8")
    assert texts.XmpFiles().texts(Path("a.jpg")) == [texts.Text(re.sub("<.*?>", "", typed), "person", Path("a.xmp"))]


def write(name, text, format="sidecar"):
    found = photos_in([Path(name)])
    writer = SidecarWriter(SidecarOptions(format, overwrite=True), Corrections([], [], found), None)
    writer.write((photo, [Caption(text, "", 0)]) for photo in found)


def test_text_files_stay_known_after_a_kill_two_commands_a_move_and_a_lost_cache(album, monkeypatch):
    names = [f"{number}.jpg" for number in range(8)]
    photos("lib", names)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: write(f"lib/{name}", "a dog"), names))
    real = texts.write_bytes
    for name, writes in (("0.jpg", False), ("1.jpg", True)):

        def killed(*given, writes=writes):
            if writes:
                real(*given)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(texts, "write_bytes", killed)
            write(f"lib/{name}", "a cat")
    Path("lib/2.txt").write_text("a dog, ours")
    Path("lib/3.jpg").unlink()
    shutil.move("lib", "moved")
    monkeypatch.setenv("CSAN_CACHE", "another")
    assert clean(Path("moved")).descriptions == 7
    assert [each.name for each in Path("moved").glob("*.txt")] == ["2.txt"]


def test_what_xml_cannot_hold_is_spelt_out(album):
    photos("lib", ["a.jpg"])
    write("lib", "a\x1b\uffff", "xmp")
    assert tags("lib/a.xmp")["Description"] == "a\\x1b\\uffff"


def test_clean_takes_the_model_s_words_and_nothing_else(csan, tagged_album):
    photos("lib", ["a.jpg", "b.jpg", "c.jpg"])
    Path("lib/a.xmp").write_text(xmp_packet('xmp:Rating="4"', keywords=["Holiday"]))
    before = exiftool("-XMP:all", "lib/a.xmp")
    csan("caption", "lib", *XMP, "--keywords")
    assert len(tags("lib/a.xmp")["Subject"]) > 1
    exiftool("-overwrite_original", "-XMP-dc:Description=Typed in a manager", "lib/b.xmp")
    assert "Would remove 2 descriptions" in csan("clean", "lib", "--dry-run").err
    assert "Removed 2 descriptions" in csan("clean", "lib").err
    assert exiftool("-XMP:all", "lib/a.xmp") == before
    assert exiftool("-XMP:all", "--XMPToolkit", "-s3", "lib/b.xmp") == b"Typed in a manager\n"
    assert sorted(each.name for each in Path("lib").iterdir()) == ["a.jpg", "a.xmp", "b.jpg", "b.xmp", "c.jpg"]


def test_a_template_s_description_is_never_csan_s_own_text(csan, album):
    photos("lib", ["inside.jpg", "beside.jpg", "none.jpg"])
    kind, captions = Kind(XMP, "xmp"), model_s(csan)
    exiftool("-overwrite_original", "-Description=At home", "lib/inside.jpg")
    kind.put("beside", "At sea")
    template = ("caption", "lib", *XMP, "--template", "{description}. {caption}")
    expected = captions | {"inside": f"At home. {captions['inside']}", "beside": "At sea"}
    for option in ("--overwrite", "--overwrite", "--overwrite-all", "--overwrite"):
        csan(*template, option)
        expected |= {"beside": f"At sea. {captions['beside']}"} if option == "--overwrite-all" else {}
        assert kind.read() == expected
    csan("caption", "lib", *XMP, "--overwrite")
    assert kind.read() == expected
    csan("clean", "lib")
    assert kind.read() == {"beside": "At sea"}


def test_a_caption_that_was_copied_into_its_photo_is_still_the_model_s(csan, album):
    photos("lib", ["a.jpg"])
    csan("caption", "lib", *XMP)
    exiftool("-overwrite_original", "-tagsFromFile", "lib/a.xmp", "-XMP-dc:Description", "lib/a.jpg")
    for ending in (" one", " two"):
        csan("caption", "lib", *XMP, "--overwrite", "--template", "{description}{caption}" + ending)
        assert tags("lib/a.xmp")["Description"] == model_s(csan)["a"] + ending
