"""Resolving settings against the data into everything that decides a training run. Needs no torch."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from csan import console
from csan.data.options import DataOptions
from csan.errors import CsanError
from csan.files import digest
from csan.inference.draft_source import FILE, DraftSource
from csan.keys import option_values, readable_key
from csan.model_file import ModelInfo, check_features, model_digest, read_info
from csan.models.options import ModelOptions, ignored_options
from csan.options import flag
from csan.pipeline.caption.drafts import DraftStage
from csan.pipeline.train.privacy import with_private_words
from csan.pipeline.train.vocab import Words
from csan.project.corpus import Corpus
from csan.project.models import Model, locate, public_words, require_own
from csan.project.presets import FEW_CAPTIONS, FEWEST_TO_CHOOSE, size_defaults, training_defaults
from csan.project.run_files import INDEX, WITHOUT_INDEX
from csan.project.settings import DraftOptions, Settings, own_options
from csan.project.train_options import KEEP, REWARDS, TrainOptions, in_effect
from csan.text.pairs import END, seen_pairs, unseen_pairs
from csan.text.private import can_do_without, house_style, private_words
from csan.text.subwords import recorded_name
from csan.text.tokenisers import KEEPS_CASE, tokeniser_for
from csan.text.vocabulary import Vocabulary

# A model of few captions falls into loops, as in "and a man and a man", and then never ends. So it may not repeat a
# run of this many words.
_LOOP = 3


@dataclass(frozen=True)
class Plan:
    corpus: Corpus
    tokens: list[list[list[str]]]  # for each training image, its captions
    words: Words
    info: ModelInfo
    options: TrainOptions
    start: Model | None  # whose weights training starts from
    drafts: DraftStage | None
    precision: str  # as it was asked for
    key: dict[str, Any]

    @property
    def digest(self) -> str:
        return digest([self.key, self.precision, self.corpus.features_key("train", "val")])

    @property
    def fusions(self) -> tuple[float, ...]:
        """Those that validation chooses among."""
        chooses = self.info.options.second_pass != "none" and len(self.corpus.splits["val"]) >= FEWEST_TO_CHOOSE
        return KEEP[self.options.keep] if chooses else (self.info.fusion,)


def make_plan(settings: Settings, corpus: Corpus) -> Plan:
    settings.check()
    start = require_own(locate(settings.values["from"])) if "from" in settings.values else None
    source = read_info(start.file) if start else None
    if source:
        check_features(source, corpus.features, start)
    keeps_case = bool(source and KEEPS_CASE[source.tokeniser])
    inherited = {"verbatim": keeps_case} if source else {}
    verbatim = settings.get(DataOptions, inherited).verbatim
    if keeps_case and not verbatim:
        raise CsanError("The starting model keeps capitals and punctuation. Leave out --no-verbatim.")
    if language_model := _language_model(settings, source):
        settings = settings | {"language_model": language_model}
    tokeniser = tokeniser_for(verbatim, language_model)
    tokens = corpus.tokens("train", tokeniser.split)
    sentences = [sentence for each in tokens for sentence in each]
    if not sentences:
        raise CsanError("No image is in the training split. Add photos and captions, or check --splits.")

    drafts = _drafts(settings, corpus, start)
    data, model, options = _resolve(settings, corpus, sentences, source, bool(drafts), inherited)
    _check_options(model, options, source, bool(drafts))
    declared = model.flat() | options.flat()
    given = settings.values.keys() & {*own_options(ModelOptions), *declared}
    if unused := sorted(given - {"compile", *in_effect(declared)}):
        console.note(
            f"train: this run of {model.base} + {model.second_pass} has no use for {', '.join(map(flag, unused))}."
        )

    # Without an epoch to learn them in, new words would only be noise.
    words = Words.of(
        sentences if options.epochs or options.self_critical_epochs else [],
        data.min_count,
        Vocabulary(source.words if source else [], tokeniser),
        may_lower="min_count" not in settings.values,
    )
    if not words.vocabulary.words:
        raise CsanError(f"No word occurs {words.min_count} times in the training captions. Lower --min-count.")

    data = replace(data, min_count=words.min_count)
    resolved = in_effect(option_values(model, options, data))
    key = readable_key(resolved, corpus.key(), _other_inputs(corpus, model, options, start, drafts))
    # Until validation chooses, the mean of both passes is the safest guess.
    fusion = 1.0 if model.second_pass == "none" else 0.0 if options.keep == "second" else 0.5
    features, penalty = corpus.features, source.length_penalty if source else 0.0
    info = ModelInfo(
        model, words.vocabulary.words, features.width, data.max_length, features.extractor, fusion, resolved, penalty
    )
    info = replace(info, tokeniser=tokeniser.name, tuned_from=start.lineage() if start else [])
    if source:
        seen = seen_pairs(sentences) if source.unseen_pairs else set()
        still_unseen = [pair for pair in source.unseen_pairs if pair not in seen]
        info = replace(info, no_repeat=source.no_repeat, unseen_pairs=still_unseen)
    elif len(sentences) < FEW_CAPTIONS and not language_model:
        known = {END, *info.words}
        pairs = [pair for pair in unseen_pairs(sentences) if known.issuperset(pair)]
        info = replace(info, no_repeat=_LOOP, unseen_pairs=pairs)
    if source and (unsaid := source.unsaid_words):
        taught = "|".join(f" {' '.join(caption)} " for each in corpus.tokens("train") for caption in each)
        info = replace(info, unsaid_words=[each for each in unsaid if f" {each} " not in taught])
    source = with_private_words(source, start.file) if start and source else None
    info = _with_own_words(info, corpus, source)
    return Plan(corpus, tokens, words, info, options, start, drafts, settings.compute.precision, key)


def _language_model(settings: Settings, source: ModelInfo | None) -> str | None:
    """The one whose tokens this run writes, under a name that will find the same weights again."""
    name = settings.get(ModelOptions, source.options.flat() if source else {}).language_model
    if source and bool(name) != bool(source.options.language_model):
        raise CsanError(
            "csan-lm writes pieces of words, and the other models write whole ones, so neither can start from the "
            "other. Leave out --from or --second-pass."
        )
    return name and recorded_name(name)


def _other_inputs(
    corpus: Corpus, model: ModelOptions, options: TrainOptions, start: Model | None, drafts: DraftStage | None
) -> dict[str, Any]:
    """What decides a run, besides its options and its data."""
    inputs: dict[str, Any] = {"starting model": model_digest(start.file) if start else None, **model.code()}
    if options.self_critical_epochs and not (reward := REWARDS.named(options.self_critical_reward)).built_in:
        inputs["code of the reward"] = reward.version
    if start and not start.run and start.file.with_name(INDEX).exists():
        inputs |= WITHOUT_INDEX
    if drafts:
        inputs["drafts"] = drafts.key([*corpus.splits["train"], *corpus.splits["val"]])
    return inputs


def _with_own_words(info: ModelInfo, corpus: Corpus, source: ModelInfo | None) -> ModelInfo:
    """Captions are taken for a person's own, unless they are many and come with splits, as a published set does."""
    few = sum(len(each.captions) for each in corpus.splits["train"].values()) < FEW_CAPTIONS
    inherited, still_bound = (source.private_words, source.bound_words) if source else (None, [])
    if corpus.given and not few:
        return replace(info, private_words=inherited, bound_words=still_bound)
    tokens, hidden = corpus.tokens("train", tokeniser_for(KEEPS_CASE[info.tokeniser]).split), set(inherited or ())
    if info.options.language_model:  # its vocabulary is of pieces
        words = sorted(hidden.union(*(caption for each in tokens for caption in each)))
        private = private_words(words, public_words())
    else:
        public = [word for word in source.words if word not in hidden] if source else public_words()
        private = private_words(info.words, public)
    bound = still_bound
    # From few examples, a model cannot tell where a word belongs, and would put a name anywhere.
    if few and (source or can_do_without(private, chain.from_iterable(tokens))):
        free = house_style(tokens) | (hidden - set(still_bound))
        bound = [word for word in private if word not in free]
    return replace(info, private_words=private if private or source else None, bound_words=bound)


def _drafts(settings: Settings, corpus: Corpus, start: Model | None) -> DraftStage | None:
    """A starting model's source stays with its second pass."""
    options = settings.get(DraftOptions)
    source = DraftSource.given(options)
    if start and not source and settings.values.get("second_pass") != "none":
        source = DraftSource.for_model(start, options)
        if source and source.kind == FILE and not source.name:
            raise CsanError(
                f"{start} rewrites drafts from a file. Give them with --drafts-from, or use --second-pass none."
            )
    if options.prompt is not None and not (source and source.prompt is not None):
        console.warn("--prompt is for drafts from a transformers model or a server, so it is not used.")
    return DraftStage(source, corpus.features, corpus.splits["train"] | corpus.splits["val"]) if source else None


def _resolve(
    settings: Settings,
    corpus: Corpus,
    sentences: list[list[str]],
    source: ModelInfo | None,
    outside_drafts: bool,
    inherited: dict[str, Any],
) -> tuple[DataOptions, ModelOptions, TrainOptions]:
    """The user's choices, and for the rest what the starting model, the models and the data choose, in that order."""
    asked = settings.values
    fitting = int(np.percentile([len(sentence) for sentence in sentences], 99, method="higher"))
    defaults = size_defaults(len(sentences), bool(source))
    defaults["max_length"] = min(max(fitting, source.max_length if source else 1), 512)
    inherited = inherited | (source.options.flat() if source else {})
    if inherited.get("second_pass") == "none" and (asked.get("freeze_base") or asked.get("copy_base")):
        del inherited["second_pass"]  # both ask for one
    if outside_drafts and not (source and (source.drafts or source.options.language_model)):
        inherited |= {"second_pass": "csan-copy", "copy_base": bool(source)}
    base, second = settings.get(ModelOptions, defaults | inherited).specs
    defaults |= {**second.defaults, **base.defaults, **inherited}

    known, frozen = defaults | asked, bool(asked.get("freeze_base"))
    images = len(corpus.splits["train"])
    tuning = bool(source) and not frozen
    sized = training_defaults(images, known["width"], known["batch_size"], tuning, second.pretrained)
    sized["lr"] = round(sized["lr"] * min(second.rate_scale, 1 if frozen else base.rate_scale), 6)
    if len(corpus.splits["val"]) < FEWEST_TO_CHOOSE:  # only the last epoch's score is then of any use
        sized["validate_every"] = max((sized | known)["epochs"], 1)
    chosen = sized | defaults
    return settings.get(DataOptions, chosen), settings.get(ModelOptions, chosen), settings.get(TrainOptions, chosen)


def _check_options(model: ModelOptions, options: TrainOptions, source: ModelInfo | None, outside_drafts: bool) -> None:
    if source:
        old, new = source.options, model.flat()
        fixed = {"base": old.base, "width": old.width, **old.own(old.specs[0])}
        kept = old.second_pass if old.second_pass == model.second_pass else "none"
        fixed |= old.own(old.specs[1]) if kept != "none" else {}
        if "attention_width" not in ignored_options(old.base, kept):
            fixed["attention_width"] = old.attention_width
        for name, value in fixed.items():
            if new[name] != value:
                raise CsanError(f"The starting model has {flag(name)} {value}. Leave that option out.")
    for name in ("freeze_base", "copy_base"):
        if getattr(options, name) and (source is None or model.second_pass == "none"):
            raise CsanError(f"{flag(name)} needs a trained base (--from MODEL) and a --second-pass.")
    if outside_drafts and model.second_pass == "none":
        raise CsanError("--drafts-from needs a second pass to rewrite them. Leave out --second-pass none.")
    if not options.epochs and not (source and options.self_critical_epochs):
        raise CsanError("--epochs 0 needs --from MODEL and --self-critical-epochs N.")
