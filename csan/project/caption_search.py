"""Finding the captions that a user means."""

from collections.abc import Sequence
from pathlib import Path

from csan.data.captions import read_captions
from csan.data.entries import Entry, NotCaptions
from csan.data.options import TableOptions
from csan.data.photo_names import is_photo
from csan.errors import CsanError, abbreviate
from csan.files import is_litter
from csan.project.settings import Settings

_ENDINGS = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token", ".xlsx")


def find_captions(settings: Settings, photo_folder: Path | None) -> tuple[list[Path], list[Entry]]:
    """The files named, or else the one captions file in the working folder or beside the photos."""
    options = settings.get(TableOptions)
    if settings.captions:
        return settings.captions, read_captions(settings.captions, options)
    photo_folder = photo_folder or Path("images")
    folders = {each.resolve(): each for each in (photo_folder.parent, photo_folder, Path()) if each.is_dir()}
    found: dict[Path, list[Entry] | CsanError] = {}
    passed_over = []
    for path in sorted(path for folder in folders.values() for path in _candidates(folder)):
        try:
            found[path] = read_captions([path], options)
        except NotCaptions as error:
            passed_over.append(error)
        except CsanError as error:
            found[path] = error
    if len(found) > 1:
        raise CsanError(
            f"Several files could hold the captions: {abbreviate(list(found))}. Choose with --captions FILE."
        )
    for path, result in found.items():
        if isinstance(result, CsanError):
            raise result
        return [path], result
    try:
        return [photo_folder], read_captions([photo_folder] if photo_folder.is_dir() else [])
    except NotCaptions:
        why = f"\n{passed_over[0]}" if passed_over else ""
        raise CsanError(
            f"Found no captions file here or beside the photos. Name it with --captions FILE.{why}"
        ) from None


def _candidates(folder: Path) -> Sequence[Path]:
    files = [path for path in folder.iterdir() if not is_litter(path.name)]
    sidecars = {name for path in files if is_photo(path.name) for name in (path.name, path.stem)}
    return [
        path
        for path in files
        if path.suffix.lower() in _ENDINGS
        and not (path.suffix.lower() == ".txt" and path.stem in sidecars)
        and path.is_file()
        and not _written_by_csan(path)
    ]


def _written_by_csan(path: Path) -> bool:
    """A model's own captions must never be taken for training data unasked."""
    with path.open("rb") as file:
        start = file.read(2048)
    return b"log_prob" in start or start.lstrip(b"[ \n").startswith(b'{"image_id": ')
