"""The files in a run folder. Needs no torch."""

MODEL = "model.safetensors"  # the best way of decoding, at its best epoch
BASE = "base.safetensors"  # the base alone, at its own best epoch
STATE = "state.safetensors"
LOG = "log.jsonl"
EVALUATIONS = "evaluations"
