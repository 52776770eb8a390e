"""The Typer app, the options that several commands share, and starting more processes."""

import functools
import inspect
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import csan
from csan import ranks
from csan.models.options import DecodeOptions
from csan.options import Options, flag, value_type
from csan.project.settings import KEYS, MachineOptions, Settings

app = typer.Typer(
    help="From a folder of photos to a trained captioner and its captions.\n\nNew here? Try: csan demo",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Metrics = Annotated[str | None, typer.Option(help="From bleu,rouge,cider,meteor,spice. Default: the first three.")]
Split = Annotated[str, typer.Option(help="train, val or test.")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", help="A run folder, a model file or `starter`; repeat for an ensemble. Default: the newest run."
    ),
]

DECODING = (DecodeOptions, "seed", MachineOptions)

# Options that become settings, besides those that the option classes declare.
_PATHS: dict[str, Any] = {
    "features": Annotated[Path | None, typer.Option("--features", help="The feature file. Default: feats.h5.")],
    "captions": Annotated[
        list[Path] | None,
        typer.Option(
            "--captions", metavar="FILE", help="A captions file; repeat for several. Default: the one in this folder."
        ),
    ],
    "splits": Annotated[Path | None, typer.Option("--splits", help="A folder of split lists, or a file with splits.")],
    "run": Annotated[Path | None, typer.Option("--run", help="The run folder. Default: under runs/.")],
    "from": Annotated[str | None, typer.Option("--from", help="Start from this model's weights and vocabulary.")],
    "seed": Annotated[int | None, typer.Option("--seed", min=0, max=2**32 - 1, help="Seeds sampling.")],
}
_PROCESSES = Annotated[
    int, typer.Option("--processes", min=1, help="Share the work among this many processes or GPUs.")
]


def _annotation(spec: Field[Any]) -> Any:
    kind, text, name = value_type(spec), spec.metadata["help"], flag(spec.name)
    if spec.metadata["choices"]:
        text += f" One of: {', '.join(spec.metadata['choices'])}."
    if "Default" not in text and spec.default not in (None, False):
        text += f" Default: {spec.default}."
    return Annotated[kind | None, typer.Option(f"{name}/--no-{name[2:]}" if kind is bool else name, help=text)]


def command(
    *takes: str | type[Options], name: str | None = None, example: str, parallel: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose `settings` argument is filled from csan.toml and from the options in `takes`."""
    extra: dict[str, Any] = {}
    for each in takes:
        if isinstance(each, str):
            extra[each] = _PATHS[each]
        else:
            extra |= {spec.name: _annotation(spec) for spec in fields(each) if spec.metadata}
    assert extra.keys() <= set(KEYS)

    def register(function: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(function).parameters

        @functools.wraps(function)
        def call(processes: int = 1, **values: Any) -> None:
            if processes > 1 and ranks.size() == 1:
                raise typer.Exit(_launch(processes, sys.argv[1:]))
            given = {key: values.pop(f"{key}_") for key in extra}
            function(**values, **({"settings": Settings.load(given)} if "settings" in own else {}))

        keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        parameters = [each for each in own.values() if each.name != "settings"]
        parameters += [keyword(f"{key}_", default=None, annotation=annotation) for key, annotation in extra.items()]
        parameters += [keyword("processes", default=1, annotation=_PROCESSES)] if parallel else []
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        return app.command(name, epilog=f"\b\nExample:\n  {example}")(call)

    return register


def _launch(processes: int, arguments: Sequence[str]) -> int:
    """Run this command again under torchrun, on this machine's loopback, with the cores shared out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    environment = {"OMP_NUM_THREADS": str(max(cores // processes, 1)), **os.environ}
    launcher = subprocess.Popen(
        [sys.executable, "-m", "csan.cli.launcher", str(processes), *arguments], env=environment
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: launcher.terminate())
    return launcher.wait()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"csan {csan.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
