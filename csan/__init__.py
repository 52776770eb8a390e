"""From a folder of photos to a trained captioner and its captions.

The names in `__all__` are the public interface. Everything else may change.
"""

from typing import TYPE_CHECKING

from csan.errors import CsanError

if TYPE_CHECKING:
    from csan.inference.captioner import Caption, Captioner

__all__ = ["Caption", "Captioner", "CsanError", "__version__"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # These need torch, which most commands never import.
    if name in ("Caption", "Captioner"):
        from csan.inference import captioner

        return getattr(captioner, name)
    raise AttributeError(f"module 'csan' has no attribute '{name}'")
