"""The import stage: another tool's features into a feature file, in constant memory."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from csan import console
from csan.console import count
from csan.data.feature_file import FeatureFile
from csan.data.feature_writer import PartWriter, discard_parts, join, stored_rows
from csan.data.fingerprint import Fingerprint
from csan.data.regions import Regions
from csan.errors import CsanError
from csan.extract.choice import declared
from csan.extract.importers import Item, read_items, source_files
from csan.extract.options import ExtractOptions
from csan.files import cache_folder, digest, lock, read_cached, require_space, write_json
from csan.pipeline.features.extract import Extracted, check_output


def import_features(sources: Sequence[Path], path: Path, options: ExtractOptions) -> Extracted:
    """Images already in the file stay, unless the sources have them again."""
    check_output(path)
    files = {file: source for source in sources for file in source_files(source)}
    if any(path.resolve() == file.resolve() for file in files):
        raise CsanError(f"{path} is both the source and the output. Give the output another name.")
    with lock(path):
        extractor, old, width = declared(options), {}, None
        memo = cache_folder() / "imports" / f"{digest(str(path.resolve()))[:24]}.json"
        stamps = digest([(str(file.resolve()), *_stamp(file)) for file in files])
        if path.exists():
            existing = FeatureFile(path)
            if existing.extractor.weights or (options.extractor and existing.extractor != extractor):
                raise CsanError(f"{path} holds features from {existing.extractor}. Import into a new file.")
            extractor, width = existing.extractor, existing.width
            old = dict(zip(existing.ids, existing.hashes, strict=True))
            if read_cached(memo) == {"sources": stamps, "result": existing.digest}:
                console.note(f"import: {path} is up to date ({count(len(old), 'image')}); nothing to do.")
                return Extracted(existing.ids, {})

        given, new, failed = _read_all(files, path, extractor, width)
        if not given:
            raise CsanError(f"No image could be read from {', '.join(map(str, sources))}, so {path} was not written.")
        if old | given == old:
            discard_parts(path)
        else:
            join(path, extractor, old | given)
        if not failed:
            with contextlib.suppress(CsanError):  # a read-only cache costs only time
                write_json(memo, {"sources": stamps, "result": FeatureFile(path).digest})
    console.note(f"import: {path} holds {count(len(old | given), 'image')} ({new:,} read now).")
    return Extracted(sorted(given), failed)


def _stamp(file: Path) -> tuple[int, int, int]:
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _read_all(
    files: dict[Path, Path], path: Path, extractor: Fingerprint, width: int | None
) -> tuple[dict[str, str], int, dict[str, str]]:
    """Each image's content hash, how many were decoded, and why the rest could not be."""
    stored = stored_rows(path, extractor)
    width = width or next((source.width for source, _ in stored.values()), None)
    total = sum(file.stat().st_size for file in files)
    given: dict[str, str] = {}
    failed: dict[str, str] = {}
    new = repeats = passed = 0

    with PartWriter(path, extractor) as parts, console.progress("Importing", total) as advance:
        for item in (item for file, source in files.items() for item in read_items(file, source)):
            advance(item.size)
            passed += item.size
            if item.content_hash not in stored:
                try:
                    regions = _decode(item, width)
                except CsanError as error:
                    console.warn(f"{item.where} ({item.name}) was left out: {error}.")
                    failed[item.name] = str(error)
                    continue
                if item.name not in given:
                    if not new:  # the first image tells the size: room for the remaining parts, then the joined file
                        require_space(path, int(regions.features.nbytes / max(item.size, 1) * (2 * total - passed)))
                    parts.add(item.content_hash, regions)
                    width, new = regions.features.shape[1], new + 1
            repeats += item.name in given
            given.setdefault(item.name, item.content_hash)
    if repeats:
        console.note(f"import: {count(repeats, 'row')} repeated an id; the first good row of each is kept.")
    return given, new, {name: why for name, why in failed.items() if name not in given}


def _decode(item: Item, width: int | None) -> Regions:
    regions = item.regions()
    if width not in (None, regions.features.shape[1]):
        raise CsanError(f"its features are {regions.features.shape[1]} wide, and the others' {width}")
    return regions
