import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from csan import Captioner
from csan.data.photos.load import sample_photos
from csan.device import Compute
from csan.extract.extractor import Extractor
from csan.model_file import INDEX, read_info, read_part, read_weights, save_model
from csan.pipeline.experiments.study_file import read_study
from csan.pipeline.tools.scenes import draw_scenes
from csan.project.models import STARTER_TERMS, STARTERS
from csan.text import personal
from tests.toys import write_features

ROOT = Path(__file__).parent.parent
PERSONAL = re.compile("asian|african|wheelchair|black man")
SMALL = ("--model", "starter")


def noise(seed=0):
    return np.random.default_rng(seed).integers(256, size=(224, 224, 3), dtype=np.uint8)


@pytest.mark.parametrize(("name", "table"), [("starter", 2), ("starter-large", 1)])
def test_it_is_small_and_is_what_its_recipe_makes(name, table):
    info, row = read_info(STARTERS[name]), read_study(ROOT / "studies" / f"{name}.toml")[table].rows[0]
    decoding = {"length_penalty": info.length_penalty, "consensus": info.consensus}
    assert row.settings == {key: (info.training | decoding).get(key, row.settings["data"]) for key in row.settings}
    assert STARTERS[name].stat().st_size <= 50e6


def test_the_large_starter_is_found_by_name_and_asks_for_its_own_features(csan):
    info = read_info(STARTERS["starter-large"])
    assert info.extractor.source == "google/siglip2-base-patch16-224"
    write_features("large.h5", {"a.jpg": np.ones((50, 768))}, info.extractor)
    large = ("--features", "large.h5", "--model", "starter-large", "--precision", "float32")
    assert csan("caption", *large, "--json").json[0]["caption"]
    write_features("small.h5", {"a.jpg": np.ones((37, 384))}, read_info(STARTERS["starter"]).extractor)
    assert "--like starter-large" in csan.error("caption", "--features", "small.h5", "--model", "starter-large")


@pytest.mark.parametrize("name", STARTERS)
def test_the_readme_shows_its_captions_and_noise_is_not_passed_off_as_a_photo(name):
    photos = [path for path in sample_photos() if path.stem != "rocket"]  # which it has seen nothing like
    page = Image.new("RGB", (500, 600), "white")
    ImageDraw.Draw(page).text((20, 20), (ROOT / "LICENSE").read_text() * 2, "black")
    found = Captioner.load(name, precision="float32").caption([*photos, noise(), page])
    assert len(photos) == 3 and all(f" {each} |" in (ROOT / "README.md").read_text("utf-8") for each in found[:3])
    assert min(each.confidence for each in found[:3]) > 0.5
    assert found[3].confidence < 0.3 if name == "starter" else re.search("static|noise", found[3].caption)
    assert "text" in found[4].caption


def test_the_large_starter_says_that_a_blank_picture_is_blank():
    colours = ("black", "white", "navy")
    found = Captioner.load(precision="float32").caption([Image.new("RGB", (400, 300), each) for each in colours])
    assert all(re.search("nothing in it|no details", each.caption) for each in found)


def test_the_first_use_says_what_it_will_download():
    offline = os.environ | {"HF_HUB_CACHE": str(Path("empty").absolute()), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "csan", "caption", sample_photos()[0]]
    said = subprocess.run(command, env=offline, capture_output=True, text=True, check=False).stderr
    assert "using the starter-large model" in said and "Traceback" not in said
    assert "google/siglip2-base-patch16-224 (1,501 MB) and HuggingFaceTB/SmolLM2-135M (271 MB)" in said


def test_it_points_once_to_the_large_starter_for_photos_unlike_its_own(csan):
    Path("images").mkdir()
    for seed in range(3):
        Image.fromarray(noise(seed)).save(f"images/{seed}.png")
    assert csan("caption", "images", *SMALL).err.count("starter-large") == 1
    assert "starter-large" not in csan("caption", *sample_photos(), *SMALL).err


@pytest.mark.parametrize("name", STARTERS)
def test_its_file_holds_its_terms_and_the_words_that_it_may_not_say(name):
    info = read_info(STARTERS[name])
    assert (info.terms, info.unsaid_words) == (STARTER_TERMS, personal.PERSONAL)


def test_it_does_not_guess_at_race_or_health_as_its_training_captions_do(csan, data):
    lines = (data / "flickr8k" / "Flickr8k.token.txt").read_text().lower().splitlines()
    said = Counter(line.split("#")[0] for line in lines if PERSONAL.search(line))
    photos = [path for name, _ in said.most_common(12) if (path := data / "flickr8k" / "images" / name).exists()]
    copy = Path(shutil.copy(STARTERS["starter"], "copy.safetensors"))
    unguarded = replace(read_info(copy), unsaid_words=[])
    save_model(Path("unguarded.safetensors"), unguarded, read_weights(copy), read_part(copy, INDEX))

    def captions(model, *more):
        return csan("caption", *photos, "--model", model, "--precision", "float32", *more).out

    samples = ("--temperature", 1, "--n-best", 64)
    assert PERSONAL.search(captions("unguarded.safetensors", *samples))
    assert not PERSONAL.search(captions(copy, *samples))
    assert captions("starter", "--mention", "wheelchair").count("wheelchair") >= len(photos)

    Path("own.csv").write_text(f"image,caption\n{photos[0].name},my aunt in her wheelchair\n")
    csan("extract", photos[0], "feats.h5", "--like", "starter")
    csan("train", "--from", "starter", "--captions", "own.csv", "--epochs", 1, "--run", "tuned")
    assert set(PERSONAL.findall(captions("tuned", *samples))) <= {"wheelchair"}
    assert "wheelchair" not in read_info(Path("tuned/model.safetensors")).unsaid_words


def test_it_takes_features_of_format_1(csan):
    """Those have no hash of the backbone's configs."""
    info = read_info(STARTERS["starter"])
    write_features("feats.h5", {"a.jpg": np.ones((37, info.feature_width))}, replace(info.extractor, configs=""))
    assert csan("caption", "--features", "feats.h5", "--model", "starter", "--json").json[0]["caption"]


def test_it_captions_real_photos(csan, data):
    flickr = data / "flickr8k"
    lines = [line.split("\t") for line in (flickr / "Flickr8k.token.txt").read_text().splitlines()]
    first = {name.removesuffix("#0"): caption for name, caption in lines if name.endswith("#0")}
    names = (flickr / "Flickr_8k.testImages.txt").read_text().split()[:16]
    result = csan("caption", *(flickr / "images" / name for name in names), "--json", *SMALL)
    has_dog = ["dog" in first[name].lower() for name in names]
    assert 0 < sum(has_dog) < 16
    assert sum(("dog" in each["caption"]) == dog for each, dog in zip(result.json, has_dog, strict=True)) >= 15


def test_full_size_photos_are_prepared_as_its_training_photos_were(data):
    """Those were squashed to 224 x 224 and saved as JPEG."""
    extractor = Extractor(read_info(STARTERS["starter"]).extractor, Compute("cpu", "float32"))
    photos = sorted((data / "coco-sample" / "images").iterdir(), key=lambda path: np.divide(*Image.open(path).size))
    for path in (photos[0], photos[-1]):  # the tallest and the widest, where a crop would lose the most
        photo = Image.open(path).convert("RGB")
        photo.resize((224, 224)).save(squashed := io.BytesIO(), "JPEG", quality=90)
        full, *others = (
            each.features.astype(float)
            for each in extractor([path, Image.open(squashed), ImageOps.fit(photo, (224, 224))])
        )
        like_training, cropped = ((full * each).sum() / np.linalg.norm(full) / np.linalg.norm(each) for each in others)
        assert like_training > max(cropped, 0.95)


def run_the_readmes_commands(csan, headings, settings=""):
    """Returns what the first of them printed."""
    readme = (ROOT / "README.md").read_text("utf-8")
    sections = "".join(readme.split(f"## {heading}\n")[1].split("\n## ")[0] for heading in headings)
    commands = [shlex.split(line, comments=True)[1:] for line in re.findall(r"^csan .*", sections, re.MULTILINE)]
    draw_scenes(Path(), 12)
    Image.open("images/scene-000.png").save("photo.jpg")
    shutil.copytree("images", "photos")
    Path("csan.toml").write_text(settings)
    # `review` waits for a person, and has tests of its own.
    first, *_ = [csan(*command).out for command in commands if command[0] != "review"]
    return first


def test_the_readmes_commands_for_captioning_run(csan):
    printed = run_the_readmes_commands(csan, ["Caption a photo", "Use your own words"])
    assert Captioner.load().caption("photo.jpg").caption == printed.strip()


@pytest.mark.parametrize(
    ("heading", "settings"),
    [("Train on your photos", "width = 16\nimage_size = 56"), ("Correct it", "precision = 'float32'")],
)
def test_the_readmes_commands_for_training_run(csan, heading, settings):
    run_the_readmes_commands(csan, [heading], f"epochs = 1\n{settings}")
    assert list(Path("runs").glob("*/model.safetensors"))


def test_the_readme_leads_with_the_three_commands_and_they_run(csan, backbone):
    top = (ROOT / "README.md").read_text("utf-8").split("\n## ")[0]
    commands = re.findall(r"^csan ((?:extract|train|caption).*)", top, re.MULTILINE)
    assert commands == ["extract images/ feats.h5", "train", "caption photo.jpg"]
    draw_scenes(Path(), 12)
    Image.open("images/scene-000.png").save("photo.jpg")
    Path("csan.toml").write_text(
        f"extractor = 'grid'\nweights = '{backbone[3]}'\nimage_size = 56\nwidth = 16\nepochs = 9"
    )
    assert [csan(*each.split()) for each in commands][-1].out.strip()


def test_its_consensus_gives_way_to_greedy_decoding_and_its_training_photos_are_known(csan, data):
    Path("images").mkdir()
    names = (data / "flickr8k" / "Flickr_8k.trainImages.txt").read_text().split()[:4]
    for name in names:
        shutil.copy(data / "flickr8k" / "images" / name, "images")
    Path("captions.csv").write_text("image,caption,split\n" + "".join(f"{name},a photo,test\n" for name in names))
    csan("extract", "images", "feats.h5", "--like", "starter")
    assert "trained on 4 of these 4" in csan("evaluate", "--model", "starter").err
    greedy = csan(
        "caption", "--features", "feats.h5", *SMALL, "--beam-size", 1, "--json", "--precision", "float32"
    ).json
    assert [each["caption"] for each in greedy] == [each["draft"] for each in greedy]


def test_noise_gets_as_little_confidence_after_a_few_corrections(csan):
    Path("photos").mkdir()
    for path in sample_photos()[:2]:
        shutil.copy(path, "photos")
    Path("captions.csv").write_text("image,caption\ncamera.jpg,a man with a tripod\nchelsea.jpg,a tabby cat\n")
    csan("run", "photos", "captions.csv", "--from", "starter", "--epochs", 1)
    Image.fromarray(noise()).save("noise.png")
    assert csan("caption", "noise.png", "--json").json[0]["confidence"] < 0.3
    tuned, start = (Captioner.load(each).least_confidence for each in (next(Path("runs").glob("butd*")), "starter"))
    assert tuned == start != 0.1
