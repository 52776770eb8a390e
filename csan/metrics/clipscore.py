"""CLIPScore and RefCLIPScore (Hessel et al., 2021), from embeddings of unit length."""

from collections.abc import Sequence

import numpy as np

STANDARD_MODEL = "openai/clip-vit-base-patch32"
PROMPT = "A photo depicts "  # before captions and references alike
_WEIGHT = 2.5


def clipscore(photos: np.ndarray, captions: np.ndarray) -> np.ndarray:
    """(images, D) twice, to (images,)."""
    return _WEIGHT * (photos * captions).sum(1).clip(min=0)


def ref_clipscore(photos: np.ndarray, captions: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """references: each image's (any, D)."""
    alone = clipscore(photos, captions)
    best = np.array([(own @ caption).max() for own, caption in zip(references, captions, strict=True)]).clip(min=0)
    return 2 * alone * best / (alone + best).clip(min=1e-12)
