"""Commands that caption."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from csan import console
from csan.cli import show
from csan.cli.app import DECODING, Json, Models, Overwrite, command
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.project.settings import Settings

Extractor = Annotated[str | None, typer.Option(help="For a model trained on imported features: what made them.")]
Weights = Annotated[str | None, typer.Option(help="The extractor's weights, if they have moved.")]
SentenceCase = Annotated[bool, typer.Option("--sentence-case", help="Give a capital and a full stop.")]
Mentions = Annotated[
    list[str] | None,
    typer.Option(metavar="TEXT", help='Words that every caption must contain; "Max=dog" says what a name is.'),
]
MentionsFrom = Annotated[
    str | None, typer.Option(metavar="FILE", help="Each photo's mentions: a table's keywords column, or `metadata`.")
]
Names = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table of name,kind that says, for every photo, that Max is a dog."),
]
Template = Annotated[str | None, typer.Option(help='Add facts to each caption: "{caption}, {city}, {year}."')]
Keywords = Annotated[bool, typer.Option("--keywords", help="With --format xmp: add the model's keywords.")]
LongNames = Annotated[
    bool, typer.Option("--long-names", help="Name sidecars photo.jpg.xmp, as digiKam and darktable do.")
]
MinConfidence = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Keep less confident captions out of sidecars. Default: the model's own line."),
]


@command(
    "captions",
    "splits",
    "exclude",
    *DECODING,
    example="csan caption photo.jpg\n  csan caption album/ --format xmp",
)
def caption(
    settings: Settings,
    photos: Annotated[list[Path] | None, typer.Argument(metavar="PHOTO_OR_FOLDER...", help="What to caption.")] = None,
    features: Annotated[Path | None, typer.Option(help="Caption this feature file's images instead.")] = None,
    split: Annotated[str | None, typer.Option(help="With --features: only train, val or test.")] = None,
    model: Models = None,
    output: Annotated[
        Path | None, typer.Option(help="Write a .json, .jsonl or .csv file, or an .html gallery.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(help="text, json, jsonl, csv, coco or html; or beside each photo, sidecar (.txt) or xmp."),
    ] = None,
    sentence_case: SentenceCase = False,
    corrections: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Checked captions, which are delivered word for word.")
    ] = None,
    mention: Mentions = None,
    mentions_from: MentionsFrom = None,
    names: Names = None,
    template: Template = None,
    keywords: Keywords = False,
    long_names: LongNames = False,
    min_confidence: MinConfidence = None,
    json: Json = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace --output. In sidecars, renew the model's text, never a person's."),
    ] = False,
    overwrite_all: Annotated[
        bool, typer.Option("--overwrite-all", help="In sidecars, replace anyone's text, after saving it in a file.")
    ] = False,
    extractor: Extractor = None,
    weights: Weights = None,
) -> None:
    """Caption photos."""
    from csan.data.features.file import FeatureFile
    from csan.data.photos.names import shared_folder
    from csan.inference.captioner import Captioner
    from csan.library import deliver
    from csan.library.corrections import Corrections
    from csan.library.job import Job
    from csan.library.photos import photos_in, photos_of_rows
    from csan.library.sidecars import SidecarOptions
    from csan.library.texts import KINDS
    from csan.library.wording import Wording, WordingOptions
    from csan.library.writers import choose_format
    from csan.pipeline.caption.stage import split_rows
    from csan.project.models import locate_all

    format = choose_format(format or ("json" if json else None), output)
    if bool(photos) == bool(features) or (features and format in KINDS):
        raise CsanError("Give photos or a folder to caption, or else --features FEATS.h5 (which has no sidecars).")
    if split and not features:
        raise CsanError("--split chooses among the images of --features FEATS.h5. Give that in place of photos.")
    for_sidecars = {"--keywords": keywords, "--long-names": long_names, "--overwrite-all": overwrite_all}
    for_sidecars["--min-confidence"] = min_confidence is not None
    if format not in KINDS and (given := [name for name, value in for_sidecars.items() if value]):
        raise CsanError(f"{given[0]} is for sidecar files. Add --format xmp.")
    if settings.captions and photos and "--captions" in {each.partition("=")[0] for each in sys.argv}:
        console.warn("--captions only chooses a --split of --features. To deliver checked captions, use --corrections.")

    models, sources = locate_all(model, settings.path("run")), photos or []
    file = FeatureFile(features) if features else None
    if file:
        found = photos_of_rows(file, split_rows(file.path, split, models, settings) if split else range(len(file)))
    else:
        found = photos_in(sources, settings.exclude)
    checked = Corrections.read(corrections or [], found)
    wording = Wording(WordingOptions(mention or [], mentions_from, template, sentence_case, names), found)
    named = [Path(each) for each in (features, weights, mentions_from, names, *checked.paths) if each]
    job = Job(found, Captioner(models, ExtractOptions(extractor, weights), settings), wording, file, named)
    if format in KINDS:
        options = SidecarOptions(format, overwrite, overwrite_all, long_names, keywords, min_confidence)
        failed = deliver.to_sidecars(job, checked, options)
    elif output:
        failed = deliver.to_file(job, checked, format, output, overwrite, (features or shared_folder(sources)).name)
    else:
        failed = deliver.to_stream(job, checked, format, with_names=[each.path for each in found] != sources[:1])
    show.fail_if_left_out(failed)


@command(*DECODING, example="csan explain photo.jpg --output why.png")
def explain(
    settings: Settings,
    photo: Annotated[Path, typer.Argument(metavar="PHOTO", help="The photo.")],
    output: Annotated[Path, typer.Option(help="The picture to write: .png, .jpg, .svg or .pdf.")] = Path("explain.png"),
    model: Annotated[
        str | None, typer.Option("--model", "--run", metavar="MODEL", help="A run folder, a model file or a starter.")
    ] = None,
    overwrite: Overwrite = False,
    extractor: Extractor = None,
    weights: Weights = None,
) -> None:
    """Draw each word's probability and runners-up, where it looked, and what it took from the draft."""
    from csan.pipeline.caption.explain import explain

    print(show.plain(explain(photo, model, ExtractOptions(extractor, weights), settings, output, overwrite)))


@command(
    *DECODING, example="csan submit val.h5 test.h5 --images captions_val2014.json --images image_info_test2014.json"
)
def submit(
    settings: Settings,
    features: Annotated[list[Path], typer.Argument(metavar="FEATS.h5...", help="Features of val2014 and test2014.")],
    images: Annotated[list[Path], typer.Option(help="COCO's list of each set's images; give both.")],
    model: Models = None,
    name: Annotated[str, typer.Option(help="Your method's name, for the file names.")] = "csan",
    output: Annotated[Path, typer.Option(help="The zip to write.")] = Path("submission.zip"),
    overwrite: Overwrite = False,
) -> None:
    """Write the zip for the COCO test server."""
    from csan.pipeline.caption.submit import submit

    # `--images a.json b.json` leaves the second among the arguments.
    lists = [path for path in features if path.suffix.lower() == ".json"]
    submit(
        [path for path in features if path not in lists],
        [*images, *lists],
        model or [],
        name,
        output,
        settings,
        overwrite,
    )
