"""The extract stage: bring a feature file up to date with some photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from csan import console, ranks
from csan.console import count
from csan.data.feature_file import FeatureFile
from csan.data.feature_writer import PartWriter, discard_parts, join, stored_rows
from csan.data.fingerprint import Fingerprint
from csan.data.photo_names import find_photos, shared_folder
from csan.device import Compute
from csan.errors import CsanError, abbreviate
from csan.extract.choice import choose, inherit, with_configs
from csan.extract.options import ExtractOptions
from csan.files import lock, require_space
from csan.model_file import read_info
from csan.project.cache import content_hashes
from csan.project.runs import find_model


@dataclass(frozen=True)
class Extracted:
    ids: list[str]  # the photos given that now have features
    failed: dict[str, str]  # id to reason


@dataclass(frozen=True)
class _Plan:
    extractor: Fingerprint
    hashes: dict[str, str]  # id to content hash, for the photos given
    old: dict[str, str]  # the same for the existing file
    todo: list[tuple[str, Path]]  # content hash and photo
    failed: dict[str, str]


def extract(
    sources: Sequence[Path],
    path: Path,
    options: ExtractOptions,
    compute: Compute,
    like: Fingerprint | None = None,
    prune: bool = False,
) -> Extracted:
    """Rows of photos that are not in `sources` stay in the file, unless `prune`."""
    check_output(path)
    with ranks.held_by_first(lock(path)):
        plan = ranks.on_first(lambda: _plan(sources, path, options, like))
        refused = _run(plan, path, compute) if plan.todo else {}
        refused = {key: why for part in ranks.gather(refused) for key, why in part.items()}
        return ranks.on_first(lambda: _finish(plan, refused, path, shared_folder(sources), prune))


def extractor_of(model: str | None) -> Fingerprint | None:
    return read_info(find_model(model)).extractor if model else None


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".h5", ".hdf5") or path.is_dir():
        raise CsanError(f"The last argument is the feature file to write, such as feats.h5, not {path}.")


def _plan(sources: Sequence[Path], path: Path, options: ExtractOptions, like: Fingerprint | None) -> _Plan:
    photos = find_photos(sources)
    old: dict[str, str] = {}
    if path.exists():
        existing = FeatureFile(path)
        extractor, old = (
            inherit(existing.extractor, options, path, exact=True),
            dict(zip(existing.ids, existing.hashes, strict=True)),
        )
        if like and not like.matches(extractor):
            raise CsanError(f"{path} was made with {extractor}, but the model needs {like}. Use a new file.")
    else:
        extractor = with_configs(inherit(like, options, "The model", exact=True)) if like else choose(options)
    hashes, failed = content_hashes(photos, path)
    stored = stored_rows(path, extractor)
    todo = {hashes[name]: photos[name] for name in sorted(hashes) if hashes[name] not in stored}
    if todo:
        changed = sum(name in old and old[name] != value for name, value in hashes.items())
        why = f" ({changed:,} changed, {len(todo) - min(changed, len(todo)):,} new)" if old else ""
        done = f"; no work for {len(hashes) - len(todo):,} more" if len(todo) < len(hashes) else ""
        console.note(f"extract: {count(len(todo), 'photo')}{why} with {extractor}{done}.")
    return _Plan(extractor, hashes, old, list(todo.items()), failed)


def _run(plan: _Plan, path: Path, compute: Compute) -> dict[str, str]:
    """Extract this process's share into parts. Returns the reason for each content hash that was refused."""
    from csan.extract.extractor import Extractor

    mine, refused = ranks.share(plan.todo), {}
    extractor = Extractor(plan.extractor, compute)
    extractor.check_repeatable()
    results = extractor(photo for _, photo in mine)
    space_checked = False
    with PartWriter(path, plan.extractor) as parts, console.progress(f"Extracting ({compute})", len(mine)) as advance:
        for (content_hash, _), result in zip(mine, results, strict=True):
            if isinstance(result, CsanError):
                refused[content_hash] = str(result)
            else:
                if not space_checked:  # the first result tells the size: room for the parts, then the joined file
                    require_space(path, result.features.nbytes * (len(plan.todo) + len(plan.old | plan.hashes)))
                    space_checked = True
                parts.add(content_hash, result)
            advance(1)
    return refused


def _finish(plan: _Plan, refused: dict[str, str], path: Path, folder: Path, prune: bool) -> Extracted:
    failed = plan.failed | {name: refused[value] for name, value in plan.hashes.items() if value in refused}
    given = {name: value for name, value in plan.hashes.items() if name not in failed}
    for name, why in failed.items():
        console.warn(f"{name} was left out: {why}.")
    others = {} if prune else _not_given(plan.old, given, failed)
    wanted = others | given
    if not given:
        raise CsanError(f"None of the photos could be read, so {path} was not written.")
    if wanted == plan.old:
        discard_parts(path)
        console.note(f"extract: {path} is up to date ({count(len(wanted), 'photo')}); nothing to do.")
    else:
        join(path, plan.extractor, wanted, folder)
        console.note(f"extract: {path} holds {count(len(wanted), 'photo')}.")
    if others:
        console.note(
            f"It also keeps earlier photos that were not given now ({abbreviate(list(others), 3)}); --prune drops them."
        )
    return Extracted(sorted(given), failed)


def _not_given(old: dict[str, str], given: dict[str, str], failed: dict[str, str]) -> dict[str, str]:
    """Old rows to keep. `images/a.jpg` replaces `a.jpg` of the same content: only the folder given differs."""
    now = {(name.rpartition("/")[2], value) for name, value in given.items()}
    return {
        name: value
        for name, value in old.items()
        if name not in given and name not in failed and (name.rpartition("/")[2], value) not in now
    }
