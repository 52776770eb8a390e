"""Running an extractor over many photos: decoded ahead of the network, and batched by size."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from csan.cores import photos_at_once
from csan.data.features.fingerprint import Fingerprint
from csan.data.features.regions import Regions
from csan.data.photos.load import FULL_SIZE, Photo, load_photo
from csan.device import Compute
from csan.errors import CsanError
from csan.extract.choice import weights_of
from csan.extract.configs import configs_digest
from csan.extract.network import Network
from csan.extract.options import EXTRACTORS, ExtractOptions, region_range

# Pixels in a batch. A CPU is fastest while the activations stay in its cache.
_CPU_PIXELS, _GPU_PIXELS = 8 * 224 * 224, 8 * 600 * 1000
_ROUNDING = 2e-3  # two steps of float16


class _Decoded(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8, resized
    size: tuple[int, int]  # the upright photo's width and height


class Extractor:
    def __init__(
        self,
        fingerprint: Fingerprint,
        compute: Compute,
        load: Callable[[Any, int], Image.Image] = load_photo,
    ) -> None:
        """`load` opens a photo. It is called on several threads."""
        name = fingerprint.name
        spec = EXTRACTORS.needed_by("This model", name)
        settings = ExtractOptions(name, **fingerprint.settings).settings(name)
        options = ExtractOptions().own_options(name, fingerprint)
        weights, regions = weights_of(fingerprint), region_range(settings["regions"])
        if spec.converts and compute.int8 and weights and fingerprint.weights:
            options["key"] = [fingerprint.identity(), configs_digest(weights)]
        self.network: Network = spec.load()(weights, settings["image_size"], regions, compute, **options)
        self._fingerprint, self._load = fingerprint, load
        self._device = compute.device
        self._batch_pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS
        if "key" in options:  # a converted network gives each core its own photos
            self._batch_pixels = photos_at_once() * self.network.image_size**2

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

    def check_repeatable(self) -> None:
        """Refuse a network that masks or samples at random, as ViT-MAE does."""
        if self.network.known_repeatable:
            return
        width, height = size = self.network.input_size(self.network.image_size, self.network.image_size)
        noise = _Decoded(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8), size)
        (first,), (second,) = self._run_batch((noise,)), self._run_batch((noise,))
        if isinstance(first, Regions) and isinstance(second, Regions):
            a, b = first.features.astype(np.float32), second.features.astype(np.float32)
            if a.shape != b.shape or np.abs(a - b).max() > _ROUNDING * np.abs(a).max():
                raise CsanError(
                    f"{self._fingerprint.source or self._fingerprint.name} gives other features each time that it sees "
                    "a photo, so no model could rely on them. Use a network that neither masks nor samples."
                )

    def _decode(self, photo: Photo) -> _Decoded | CsanError:
        try:
            image = self._load(photo, self.network.image_size)
        except CsanError as error:
            return error
        size = image.info.get(FULL_SIZE, image.size)
        return _Decoded(np.asarray(image.resize(self.network.input_size(*size), Image.Resampling.BILINEAR)), size)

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
            features, boxes, scores, labels = (None if each is None else each.float().cpu().numpy() for each in found)
            assert features is not None
            if boxes is not None:
                boxes = boxes * np.tile(np.array(photo.size) / photo.pixels.shape[1::-1], 2)
            try:
                results.append(Regions.checked(features, boxes, scores, labels, photo.size))
            except CsanError as error:
                results.append(error)
        return results
