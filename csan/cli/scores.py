"""Commands that score."""

from pathlib import Path
from typing import Annotated

import typer

from csan.cli import show
from csan.cli.app import DECODING, Json, Metrics, Overwrite, Split, command
from csan.data.options import TableOptions
from csan.project.settings import Settings


@command("features", "captions", "splits", *DECODING, TableOptions, example="csan evaluate --split val", parallel=True)
def evaluate(
    settings: Settings,
    run: Annotated[list[Path] | None, typer.Option(help="A run; repeat for an ensemble. Default: the newest.")] = None,
    split: Split = "test",
    metrics: Metrics = None,
    json: Json = False,
) -> None:
    """Score a run's final captions beside its base model's."""
    from csan.metrics.scores import parse_metrics
    from csan.pipeline.scoring.evaluate import evaluate
    from csan.project.runs import find_runs

    chosen = parse_metrics(metrics)
    show.evaluation(evaluate(find_runs(run, settings.path("run")), settings, split, chosen), json)


@command("captions", TableOptions, example="csan score results.json --captions captions_val2014.json")
def score(
    settings: Settings,
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS.json", help="COCO results: an image_id and a caption each.")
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


@command("captions", *DECODING, TableOptions, example="csan compare a.json b.json --captions captions_val2014.json")
def compare(
    settings: Settings,
    a: Annotated[Path, typer.Argument(metavar="A", help="A results file or a run.")],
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


@command(*DECODING, example="csan report --run runs/a --run runs/b")
def report(
    settings: Settings,
    run: Annotated[list[Path] | None, typer.Option(help="A run; repeat to set several side by side.")] = None,
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    images: Annotated[Path | None, typer.Option(help="The photos' folder, if it has moved since `extract`.")] = None,
    split: Split = "test",
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page with curves, scores and a gallery."""
    from csan.pipeline.scoring.report import report
    from csan.project.runs import find_runs

    report(find_runs(run, settings.path("run")), settings, split, images, output, overwrite)
    print(show.plain(output))
