"""The command that serves captions."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from csan import console
from csan.cli.app import Models, command
from csan.cli.captions import Extractor, Weights
from csan.decoding.options import DecodeOptions
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.options import declared, flag
from csan.project.settings import DraftOptions, MachineOptions, Settings

_STOPS = (signal.SIGINT, signal.SIGTERM)


@command(DecodeOptions, DraftOptions, MachineOptions, example="csan serve --port 8080")
def serve(
    settings: Settings,
    model: Models = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    key: Annotated[str | None, typer.Option(envvar="CSAN_SERVE_KEY", help="Refuse requests without this key.")] = None,
    extractor: Extractor = None,
    weights: Weights = None,
) -> None:
    """Serve captions over HTTP, to clients of OpenAI or Ollama."""
    from csan.inference.captioner import Captioner
    from csan.project.models import locate_all
    from csan.server.app import Server, bind
    from csan.server.queue import Queue
    from csan.server.service import Service

    if key is not None and not key.strip():
        raise CsanError("--key is empty. Give a key, or leave the option out.")
    settings.check()
    decoding = {
        each.name: settings.values[each.name] for each in declared(DecodeOptions) if each.name in settings.values
    }
    for name in decoding.keys() & {"n_best", "temperature"}:
        raise CsanError(f"A server gives each photo's best caption, so it cannot use {flag(name)}. Leave it out.")
    decoding.pop("word_list", None)
    decoding.pop("seed", None)

    with bind(host, port) as bound:
        models = locate_all(model, settings.path("run"))
        captioner = Captioner(models, ExtractOptions(extractor, weights), settings).for_any_photo()
        captioner.warm_up()
        service = Service(captioner.name, Queue(captioner), decoding, captioner.has_keywords)
        server = Server(service, bound, key and key.strip())

        def stop(*_: object) -> None:
            server.stop()
            for number in _STOPS:  # a second signal ends it at once
                signal.signal(number, signal.SIG_DFL)
            with suppress(OSError):  # Ctrl-C also ends a `tee` that takes the log
                console.note("Stopping, once the requests in hand are answered. Ctrl-C again stops at once.")

        for number in _STOPS:
            signal.signal(number, stop)
        console.note(f"Serving {service.name} at {server.address}. Ctrl-C stops it.")
        console.note("A request's prompt, model name and sampling settings are not used.")
        server.run()
