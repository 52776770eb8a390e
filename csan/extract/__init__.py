"""From a photo to its regions."""
