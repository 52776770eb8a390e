"""Commands that score."""

from pathlib import Path
from typing import Annotated

import typer

from csan.cli import show
from csan.cli.app import DECODING, Json, Metrics, Models, Overwrite, Split, command
from csan.data.options import TableOptions
from csan.project.settings import Settings


@command("features", "captions", "splits", *DECODING, TableOptions, example="csan evaluate --split val", parallel=True)
def evaluate(
    settings: Settings,
    model: Models = None,
    swap_drafts: Annotated[
        bool, typer.Option("--swap-drafts", help="Also caption with each photo given another's draft.")
    ] = False,
    split: Split = "test",
    metrics: Metrics = None,
    json: Json = False,
) -> None:
    """Score a model's final captions beside its base's, and beside their drafts."""
    from csan.metrics.scores import parse_metrics
    from csan.pipeline.scoring.evaluate import evaluate
    from csan.project.models import locate_all

    chosen = parse_metrics(metrics)
    show.evaluation(evaluate(locate_all(model, settings.path("run")), settings, split, chosen, swap_drafts), json)


@command("captions", TableOptions, example="csan score results.json --captions captions_val2014.json", plugins=False)
def score(
    settings: Settings,
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="A caption for each image: JSON, JSON lines or a table.")
    ],
    metrics: Metrics = None,
    json: Json = False,
) -> None:
    """Score any system's captions, as the official COCO scorer does."""
    from csan.metrics.scores import parse_metrics
    from csan.pipeline.scoring.score import score

    scores = score(results, settings, parse_metrics(metrics))
    if json:
        show.as_json(scores.corpus)
    elif scores.corpus:
        show.table(
            list(map(show.metric_name, scores.corpus)), [[f"{100 * each:.1f}" for each in scores.corpus.values()]], 0
        )
    show.fail_if_unavailable(scores.failed)


@command(
    "features",
    "captions",
    "splits",
    *DECODING,
    TableOptions,
    example="csan compare a.json b.json --captions captions_val2014.json",
)
def compare(
    settings: Settings,
    a: Annotated[Path, typer.Argument(metavar="A", help="A results file or a MODEL.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, on the same images.")],
    split: Split = "test",
    metrics: Metrics = None,
    json: Json = False,
) -> None:
    """Test whether B scores above A, by a paired bootstrap over images."""
    from csan.metrics.scores import parse_metrics
    from csan.pipeline.scoring.compare import compare

    result = compare(a, b, settings, split, parse_metrics(metrics))
    if json:
        show.as_json(result.difference)
    else:
        show.comparison(["", "A", "B"], result.a.corpus, result.b.corpus, result.difference)
    show.fail_if_unavailable(result.a.failed | result.b.failed)


@command("features", "captions", "splits", *DECODING, TableOptions, example="csan report --model runs/a --model runs/b")
def report(
    settings: Settings,
    model: Annotated[
        list[str] | None, typer.Option("--model", "--run", metavar="MODEL", help="Repeat to set several side by side.")
    ] = None,
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    images: Annotated[Path | None, typer.Option(help="The photos' folder, if it has moved since `extract`.")] = None,
    split: Split = "test",
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page with curves, scores and a gallery."""
    from csan.pipeline.scoring.report import report
    from csan.project.models import locate_all

    report(locate_all(model, settings.path("run")), settings, split, images, output, overwrite)
    print(show.plain(output))
