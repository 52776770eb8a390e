"""From a folder of photos to a trained captioner and its captions."""

__version__ = "0.1.0"
