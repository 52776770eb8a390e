"""Scoring an evaluation's captions, and the cache of both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from csan.data.results import results_bytes
from csan.files import digest, read_cached, write_if_changed, write_json
from csan.metrics.diagnostics import diagnostics, sentence, share_changed
from csan.metrics.scores import score
from csan.metrics.significance import intervals, paired_difference
from csan.project.corpus import Corpus

VERSION = 3


def cached(path: Path, key: object) -> Any:
    entry = read_cached(path)
    whole = entry.get("key") == key and entry.get("digest") == digest(entry.get("value"))
    return entry["value"] if whole else None


def store(path: Path, key: object, value: object) -> None:
    write_json(path, {"key": key, "value": value, "digest": digest(value)})


def summarise(
    corpus: Corpus,
    split: str,
    folder: Path,
    captions: Mapping[str, list[str]],
    roles: Sequence[str],
    metrics: Sequence[str],
) -> dict[str, Any]:
    """Write each role's results file, and score it.

    "scores", "intervals" and "diagnostics" have an entry for each role. "over" has the final captions' paired
    difference from each other role's, and "difference" is that from the base's.
    """
    entries = list(corpus.splits[split].values())
    ids = [entry.name if entry.number is None else entry.number for entry in entries]
    for role in roles:
        write_if_changed(folder / f"{role}.json", results_bytes(zip(ids, captions[role], strict=True)))

    key = {
        "captions": digest({role: captions[role] for role in roles}),
        "references": corpus.captions_key(split, "train"),
        "metrics": list(metrics),
        "version": VERSION,
    }
    if summary := cached(folder / "scores.json", key):
        return dict(summary)
    references = [entry.captions for entry in entries]
    by_text = {texts: score(texts, references, metrics) for texts in {tuple(captions[role]) for role in roles}}
    scores = {role: by_text[tuple(captions[role])] for role in roles}
    training = {sentence(caption) for entry in corpus.splits["train"].values() for caption in entry.captions}
    over = {role: paired_difference(scores[role], scores["final"]) for role in roles if role != "final"}
    summary = {
        "scores": {role: each.corpus for role, each in scores.items()},
        "intervals": {role: intervals(each) for role, each in scores.items()},
        "over": over,
        "difference": over["base"],
        "diagnostics": {role: diagnostics(captions[role], training) for role in roles},
        "changed": share_changed(captions["base"], captions["final"]),
        "failed": {name: why for each in scores.values() for name, why in each.failed.items()},
    }
    if not summary["failed"]:
        store(folder / "scores.json", key, summary)
    return summary
