"""Several feature files, read as one."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from csan.data.features.file import FeatureFile
from csan.data.features.regions import Regions
from csan.errors import CsanError


class JoinedFeatures(FeatureFile):
    """The rows of each in turn. An id starts with its file's name and a slash."""

    def __init__(self, files: Mapping[str, FeatureFile]) -> None:
        self._files = list(files.values())
        first = self._files[0]
        for other in self._files:
            if not other.extractor.matches(first.extractor) or other.width != first.width:
                raise CsanError(
                    f"{first.path} has {first.width}-wide features from {first.extractor}, and {other.path} has "
                    f"{other.width}-wide ones from {other.extractor}. Extract both with the same options."
                )
        self.path, self.extractor, self.width, self.photo_folder = first.path, first.extractor, first.width, None
        self.ids = [f"{name}/{each}" for name, file in files.items() for each in file.ids]
        self.hashes = [each for file in self._files for each in file.hashes]
        self.checksums = np.concatenate([file.checksums for file in self._files])
        self.starts = [0, *accumulate(map(len, self._files))]

    def _place(self, row: int) -> tuple[FeatureFile, int]:
        index = bisect_right(self.starts, row) - 1
        return self._files[index], row - self.starts[index]

    def features(self, row: int) -> np.ndarray:
        return FeatureFile.features(*self._place(row))

    def regions(self, row: int) -> Regions:
        return FeatureFile.regions(*self._place(row))

    def photo_path(self, row: int) -> Path | None:
        return FeatureFile.photo_path(*self._place(row))

    def close(self) -> None:
        for file in self._files:
            file.close()
