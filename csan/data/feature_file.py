"""Reading the HDF5 feature file. docs/formats.md describes it."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from csan.data.fingerprint import Fingerprint
from csan.data.regions import MAX_REGIONS, MAX_WIDTH, Regions
from csan.errors import CsanError, check_version, reason
from csan.files import digest

FORMAT = "csan-features"
VERSION = 1
HDF5_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError)


def open_hdf5(path: Path) -> h5py.File:
    """Finished files never change in place, so reading needs no lock: NFS and read-only folders work."""
    return h5py.File(path, "r", locking=False)


def own_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """A dataset stored in this very file. HDF5 has three ways to point at another, and all are refused."""
    link = file.get(name, getlink=True)
    if link is None:
        raise KeyError(f"no dataset '{name}'")
    if isinstance(link, h5py.HardLink):
        dataset = file[name]
        if isinstance(dataset, h5py.Dataset) and not dataset.external and not dataset.is_virtual:
            return dataset
    raise CsanError(f"{file.filename}: '{name}' is a link or points outside the file, so csan will not read it.")


def index_digest(extractor: Fingerprint, ids: list[str], hashes: list[str], *arrays: np.ndarray) -> str:
    return digest([extractor.identity(), ids, hashes, [zlib.crc32(array.astype("<i8")) for array in arrays]])


class FeatureFile:
    """The index is read on opening; features are read from disk as they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open: tuple[int, h5py.File, h5py.Dataset] | None = None
        if not path.is_file():
            raise CsanError(f"There is no feature file {path}. Make it with: csan extract images/ {path}")
        try:
            with open_hdf5(path) as file:
                self._read_index(file)
        except HDF5_ERRORS as error:
            raise self._damaged(reason(error)) from error

    def _read_index(self, file: h5py.File) -> None:
        if file.attrs.get("format") != FORMAT:
            raise CsanError(f"{self.path} is not a csan feature file. Convert it with: csan import {self.path} NEW.h5")
        check_version(self.path, int(file.attrs["version"]), VERSION)
        self.extractor = Fingerprint(**json.loads(file.attrs["extractor"]))
        self.digest = str(file.attrs["digest"])
        hint = file.attrs.get("photo_folder")
        self.photo_folder = None if hint is None else Path(os.path.normpath(self.path.parent / json.loads(hint)))
        data = {name: own_dataset(file, name) for name in ("ids", "hashes", "offsets", "checksums", "features")}
        # A few bytes of HDF5 can declare a dataset of any size.
        if any(dataset.nbytes > self.path.stat().st_size for dataset in data.values()):
            raise self._damaged("it is smaller than its datasets")
        self.ids: list[str] = data["ids"].asstr()[:].tolist()
        self.hashes: list[str] = data["hashes"].asstr()[:].tolist()
        self.offsets: np.ndarray = data["offsets"][:]
        self.checksums: np.ndarray = data["checksums"][:]
        total, self.width = data["features"].shape
        if self.digest != index_digest(self.extractor, self.ids, self.hashes, self.offsets, self.checksums):
            raise self._damaged("its index does not match its digest")
        counts = np.diff(self.offsets)
        if not len(self.ids) == len(counts) > 0 or total != self.offsets[-1] or counts.min() < 1:
            raise self._damaged("an image has no regions")
        if counts.max() > MAX_REGIONS or self.width > MAX_WIDTH:
            raise CsanError(f"{self.path} passes the limit of {MAX_REGIONS:,} regions x {MAX_WIDTH:,} an image.")

    def _damaged(self, cause: str) -> CsanError:
        return CsanError(
            f"{self.path} is damaged or is not a feature file ({cause}). "
            "It was left as it is: restore it, or move it aside and extract again."
        )

    def _handles(self) -> tuple[h5py.File, h5py.Dataset]:
        # A handle inherited through fork shares its position with the parent's.
        if self._open is None or self._open[0] != os.getpid():
            file = open_hdf5(self.path)
            self._open = os.getpid(), file, own_dataset(file, "features")
        return self._open[1:]

    def features(self, row: int) -> np.ndarray:
        """(N, D) float16, checked against the checksum that was stored with them."""
        try:
            features = self._handles()[1][self.offsets[row] : self.offsets[row + 1]]
        except HDF5_ERRORS as error:
            raise self._damaged(reason(error)) from error
        if zlib.crc32(features) != self.checksums[row]:
            raise self._damaged(f"the features of {self.ids[row]} fail their checksum")
        return features

    def photo_path(self, row: int) -> Path | None:
        """Where the row's photo was when it was extracted, if that is known."""
        name = Path(self.ids[row])
        # An id may come from anyone's file: it must not lead out of the folder.
        return None if self.photo_folder is None or name.anchor or ".." in name.parts else self.photo_folder / name

    def column(self, name: str) -> np.ndarray:
        """The whole of `boxes`, `scores`, `labels` or `sizes`."""
        try:
            return own_dataset(self._handles()[0], name)[:]
        except HDF5_ERRORS as error:
            raise self._damaged(reason(error)) from error

    def regions(self, row: int) -> Regions:
        features, file = self.features(row), self._handles()[0]
        span = slice(self.offsets[row], self.offsets[row + 1])
        boxes, scores, labels = (own_dataset(file, name)[span] for name in ("boxes", "scores", "labels"))
        width, height = own_dataset(file, "sizes")[row].tolist()
        return Regions(features, boxes, scores, labels, (width, height))

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None

    def __len__(self) -> int:
        return len(self.ids)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": None}
