"""The names that csan ships as tags and keywords. NOTICE credits their sources."""

from pathlib import Path


def tag_names() -> list[str]:
    return Path(__file__).with_name("tags.txt").read_text("utf-8").splitlines()
