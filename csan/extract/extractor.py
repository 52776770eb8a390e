"""Running an extractor over many photos: decoded ahead of the network, and batched by size."""

import importlib
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from csan.data.fingerprint import Fingerprint
from csan.data.regions import Regions
from csan.device import Compute
from csan.errors import CsanError
from csan.extract.choice import weights_of
from csan.extract.network import Network
from csan.extract.options import EXTRACTORS, ExtractOptions, region_range
from csan.extract.photos import Photo, load_photo

# Pixels in a batch. A CPU is fastest while the activations stay in its cache.
_CPU_PIXELS, _GPU_PIXELS = 8 * 224 * 224, 8 * 600 * 1000


class _Decoded(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8, resized
    size: tuple[int, int]  # the upright photo's width and height


class Extractor:
    def __init__(self, fingerprint: Fingerprint, compute: Compute) -> None:
        settings = ExtractOptions(fingerprint.name, **fingerprint.settings).settings(fingerprint.name)
        weights = weights_of(fingerprint)
        module, name = EXTRACTORS[fingerprint.name].network.split(":")
        network = getattr(importlib.import_module(f"csan.extract.{module}"), name)
        self.network: Network = network(weights, settings["image_size"], region_range(settings["regions"]), compute)
        self._device = compute.device
        self._batch_pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS

    def __call__(self, photos: Iterable[Photo]) -> Iterator[Regions | CsanError]:
        """Each photo's regions, or why it has none, in order."""
        window = max(self._batch_pixels // self.network.image_size**2, 1)
        window *= 1 if self._device.type == "cpu" else 4  # more chances to find photos of one size
        remaining = iter(photos)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            ahead = deque(pool.submit(self._decode, photo) for photo in islice(remaining, window))
            while ahead:
                current = [ahead.popleft() for _ in range(len(ahead))]
                ahead.extend(pool.submit(self._decode, photo) for photo in islice(remaining, window))
                yield from self._run_window([future.result() for future in current])
        finally:
            pool.shutdown(cancel_futures=True)

    def _decode(self, photo: Photo) -> _Decoded | CsanError:
        try:
            image = load_photo(photo)
        except CsanError as error:
            return error
        resized = image.resize(self.network.input_size(*image.size), Image.Resampling.BILINEAR)
        return _Decoded(np.asarray(resized), image.size)

    def _run_window(self, photos: list[_Decoded | CsanError]) -> list[Regions | CsanError]:
        results: dict[int, Regions | CsanError] = {}
        by_shape = defaultdict(list)
        for index, photo in enumerate(photos):
            if isinstance(photo, CsanError):
                results[index] = photo
            else:
                by_shape[photo.pixels.shape[:2]].append((index, photo))
        for (height, width), group in by_shape.items():
            step = max(self._batch_pixels // (height * width), 1)
            for start in range(0, len(group), step):
                indices, batch = zip(*group[start : start + step], strict=True)
                results.update(zip(indices, self._run_batch(batch), strict=True))
        return [results[index] for index in range(len(photos))]

    @torch.inference_mode()
    def _run_batch(self, batch: tuple[_Decoded, ...]) -> list[Regions | CsanError]:
        stacked = torch.from_numpy(np.stack([photo.pixels for photo in batch]))
        pixels = stacked.to(self._device).permute(0, 3, 1, 2).float()  # channels last in memory
        results: list[Regions | CsanError] = []
        for photo, found in zip(batch, self.network(pixels), strict=True):
            features, boxes, scores, labels = (tensor.cpu().numpy() for tensor in found)
            scale = np.array(photo.size) / photo.pixels.shape[1::-1]
            try:
                results.append(Regions.checked(features, boxes * np.tile(scale, 2), scores, labels, photo.size))
            except CsanError as error:
                results.append(error)
        return results
