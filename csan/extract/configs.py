"""Telling whether a backbone's configs still describe the network that made some features."""

from pathlib import Path
from typing import Any

from csan.files import digest, read_json
from csan.hub import HUB_WEIGHTS, quiet_transformers

CONFIGS = ("config.json", "preprocessor_config.json")
_SCALING = ("image_mean", "image_std")  # all that csan takes from the preprocessor's


def configs_digest(weights: Path) -> str:
    """Of the configs that go with a transformers model, however they are spaced. Empty for other weights."""
    configs = _read(weights)
    return digest(configs) if configs else ""


def architecture_digest(weights: Path) -> str:
    """As `configs_digest`, but blind to edits that cannot change the features. It imports transformers."""
    config, preprocessor = map(_read(weights).get, CONFIGS)
    if not (isinstance(config, dict) and isinstance(preprocessor, dict)):
        return ""

    with quiet_transformers():
        return digest([_in_effect(config), [preprocessor.get(name) for name in _SCALING]])


def _read(weights: Path) -> dict[str, Any]:
    paths = [weights.with_name(name) for name in CONFIGS if weights.name == HUB_WEIGHTS]
    return {path.name: read_json(path) for path in paths if path.is_file()}


def _in_effect(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that this kind of model reads, where they are not its defaults."""
    from transformers import CONFIG_MAPPING, PretrainedConfig

    if (kind := str(config.get("model_type"))) not in CONFIG_MAPPING:
        return config
    defaults, common = CONFIG_MAPPING[kind]().to_dict(), PretrainedConfig().to_dict()
    return {"model_type": kind} | _differences(config, defaults, set(common))


def _differences(config: dict[str, Any], defaults: dict[str, Any], ignored: set[str]) -> dict[str, Any]:
    found = {}
    for name in config.keys() & defaults.keys() - ignored:
        value, default = config[name], defaults[name]
        if isinstance(value, dict) and isinstance(default, dict):
            value, default = _differences(value, default, ignored), {}
        if value != default:
            found[name] = value
    return found
