"""How captions are read, split and turned into words."""

from dataclasses import dataclass

from csan.options import Options, option


@dataclass(frozen=True)
class TableOptions(Options):
    image_column: str | None = option(None, "The column that names the photo, where a table leaves doubt.")
    caption_column: str | None = option(None, "The column that holds the caption, where a table leaves doubt.")
    sheet: str | None = option(None, "The sheet to read, where a workbook has several with captions.")


@dataclass(frozen=True)
class DataOptions(Options):
    min_count: int = option(5, "Keep the words that training captions use this often.", 1)
    max_length: int = option(16, "Cut training captions to this many words. Default: what 99% fit in.", 1, 512)
    split_seed: int = option(0, "Seeds the split, where none is given.")
