"""Captioning some photos together: the search, consensus, and confidence."""

import math
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from csan import console, ranks
from csan.cores import shares, side_by_side
from csan.data.batches import chunks, read_ahead
from csan.data.features.file import FeatureFile
from csan.data.region_batch import RegionBatch, pad_words
from csan.decoding.decode import Guidance, decode
from csan.decoding.filters import Forbid
from csan.decoding.options import DecodeOptions
from csan.errors import CsanError
from csan.inference import confidence, consensus
from csan.inference.draft_source import NEIGHBOURS
from csan.inference.ensemble import Ensemble
from csan.inference.generation import Candidate, Caption, Generation
from csan.inference.interface import Request
from csan.inference.spelling import Speller
from csan.inference.tags import with_tags
from csan.model_file import check_features
from csan.text.drafts import Drafts, EncodedDraft
from csan.text.mentions import holds


class Batch:
    def __init__(self, models: Ensemble, requests: Sequence[Request], options: DecodeOptions) -> None:
        """Each request has its features."""
        self.models, self.requests, self.options = models, requests, models.info.decoding(options)
        if any(each.mentions for each in requests) and (options.temperature or options.beam_groups > 1):
            raise CsanError("Mentions need beam search. Leave out --temperature and --beam-groups.")
        self.features = [np.asarray(each.features) for each in requests]
        self.photos = models.whole_photos(self.features)
        tagger = models.tagger(options.word_list)
        self._tagged = tagger(self.photos) if tagger else []
        if models.reads_tags:
            self._chances = models.hinter.chances(self.photos)
            self._hints = models.hinter.hints(self._chances)
        self.spellers = list(map(self._speller, range(len(requests))))

    @cached_property
    def neighbours(self) -> consensus.Neighbourhood | None:
        index = self.models.index if self.options.consensus else self.models.known_index
        return consensus.Neighbourhood(index, self.photos) if index else None

    def generate(self, with_draft: bool = True) -> list[Generation]:
        """`with_draft` asks for the base's own draft even where no second pass needs it."""
        alike, found = defaultdict(list), dict[int, Generation]()
        for photo, speller in enumerate(self.spellers):
            alike[self.lacks_draft(photo), bool(speller.draft), bool(speller.mentions)].append(photo)
        for (bare, *_), photos in alike.items():
            options = (
                consensus.widened(self.options, self.models.candidates) if self.options.consensus else self.options
            )
            options = replace(options, fusion=1.0) if bare else options
            found |= zip(photos, self._search(photos, options, with_draft and not bare), strict=True)
        generations = [found[photo] for photo in range(len(found))]
        if not (self.options.consensus and self.neighbours):
            return generations
        score = self.models.graded.scores if self.models.graded else consensus.expected_ciders
        return consensus.rerank(self.neighbours, generations, self.options.n_best, score)

    def captions(self, generations: Sequence[Generation]) -> list[list[Caption]]:
        """What `generate` gave, with its confidence and keywords."""
        mode = confidence.mode(bool(self.neighbours), bool(self.options.consensus))
        calibration = confidence.calibration(self.models.calibrations, mode)
        estimates = iter(calibration.confidences(confidence.signals(generations, self.neighbours)).tolist())

        def caption(photo: int, candidate: Candidate) -> Caption:
            keywords = self._tagged[photo].keywords if self._tagged else None
            return Caption(candidate.text, generations[photo].draft, candidate.log_prob, next(estimates), keywords)

        return [[caption(photo, one) for one in each.candidates] for photo, each in enumerate(generations)]

    def lacks_draft(self, photo: int) -> bool:
        """Whether the base must caption it, because its draft should have come from outside."""
        expected = self.requests[photo].drafts is not None or bool(self.models.info.drafts)
        return expected and not self.spellers[photo].draft

    def guidance(self, photos: Sequence[int]) -> Guidance:
        required = [self.spellers[photo].required for photo in photos]
        return Guidance(
            [zlib.crc32(self.photos[photo].tobytes(), self.options.seed) for photo in photos],
            required if any(required) else (),
            self._forbidden(photos),
            self.models.joining if any(required) else None,
            # A language model's beams are dear, and the one that is most likely right is seldom improbable.
            self.options.n_best if self.options.consensus and self.models.graded and self.models.reads_tags else None,
        )

    def context(self, photo: int) -> Drafts:
        """What the second pass reads. Mentions go among the tags, so that a language model can spell them."""
        request = self.requests[photo]
        if not self.models.reads_tags:
            return request.drafts or ()
        asked = [each.stand_in or each.text for each in request.mentions]
        tags = list(dict.fromkeys([*asked, *request.keywords, *self._tagged[photo].tags]))
        return with_tags(tags, self._hints[photo], request.drafts or ())

    def _speller(self, photo: int) -> Speller:
        vocabulary, mentions = self.models.vocabulary, self.requests[photo].mentions
        draft = EncodedDraft.of(self.context(photo), vocabulary)
        return Speller(vocabulary, draft, mentions, self.models.required(mentions, draft))

    def _forbidden(self, photos: Sequence[int]) -> Forbid | None:
        phrases = [self.spellers[photo].awkward() for photo in photos]
        models, bound = self.models, self.models.bound_words
        for own, photo in zip(phrases, photos, strict=True):
            # A tag may need such a word, as "Japanese maple" does.
            tags = self._tagged[photo].tags if self._tagged else ()
            own += (models.personal[each] for each in self._unasked(photo, list(models.personal), tags))
        if models.info.bound_words or models.unseen_pairs:
            for own, photo, words in zip(phrases, photos, bound.forbidden(self.photos[photos]), strict=True):
                own += models.unseen_pairs
                own += map(tuple, bound.beginnings(self._unasked(photo, words), models.vocabulary))
        return Forbid(phrases, self.models.compute.device) if any(phrases) else None

    def _unasked(self, photo: int, words: Sequence[str], tags: Sequence[str] = ()) -> list[str]:
        """A word may be written where it is mentioned, or stands in a draft of this very photo."""
        request, source = self.requests[photo], self.models.info.drafts
        drafts = () if source and source["kind"] == NEIGHBOURS else request.drafts or ()
        asked = " ".join([*(f"{each.text} {each.stand_in}" for each in request.mentions), *drafts, *tags]).lower()
        return [word for word in words if not holds(asked, word.lower())] if asked else list(words)

    def _search(self, photos: Sequence[int], options: DecodeOptions, with_draft: bool) -> list[Generation]:
        """For photos that all have a draft or all lack one, and likewise mentions."""
        models, spellers = self.models, [self.spellers[photo] for photo in photos]
        given = [each.draft.ids for each in spellers if each.draft]
        drafts = pad_words(given, models.compute.device) if given else None
        images = RegionBatch.pad([self.features[photo] for photo in photos]).to(models.compute.device)
        wanted = models.candidates if options.consensus and not models.graded else 0
        guidance = self.guidance(photos)
        with models.compute.autocast():
            found, own, samples = decode(
                models.weighted(options), images, options, with_draft, drafts, wanted, guidance
            )

        results, words, log_probs = [], found.words.tolist(), found.log_probs.tolist()
        for row, speller in enumerate(spellers):
            outside = (self.requests[photos[row]].drafts or self.context(photos[row])[-1:]) if speller.draft else None
            draft = outside[0] if outside else "" if own is None else models.vocabulary.text(own[row].tolist())
            drawn = [] if samples is None else list(map(replace(speller, required=()).text, samples[row].tolist()))
            candidates = _candidates(speller, words[row], log_probs[row], distinct=not options.temperature)
            results.append(Generation(self._with_support(photos[row], candidates), draft, drawn))
        return results

    def _with_support(self, photo: int, candidates: list[Candidate]) -> list[Candidate]:
        if not self.models.reads_tags:
            return candidates
        texts = [each.text for each in candidates]
        found = self.models.hinter.support(texts, self._chances[photo], self._tagged[photo].chances)
        return [each._replace(support=support) for each, support in zip(candidates, found, strict=True)]


def _candidates(speller: Speller, words: list[list[int]], log_probs: list[float], distinct: bool) -> list[Candidate]:
    """Never none."""
    found = [Candidate(speller.text(ids), value, ids) for ids, value in zip(words, log_probs, strict=True)]
    good = [each for each in found if each.log_prob > -math.inf and speller.keeps_mentions(each.text)]
    if distinct:  # different pieces may spell the same text
        good = [each for place, each in enumerate(good) if all(each.text != other.text for other in good[:place])]
    return good or [found[0]._replace(text=speller.with_mentions(found[0].text), log_prob=max(found[0].log_prob, -1e3))]


def batches_of(models: Ensemble, requests: Sequence[Request], options: DecodeOptions) -> list[Batch]:
    """To run `side_by_side`. On the exact path they stay together, so that the number of cores changes no rounding."""
    return [Batch(models, some, options) for some in (shares(requests) if models.compute.int8 else [requests])]


def generate_rows(
    models: Ensemble,
    features: FeatureFile,
    rows: Sequence[int],
    options: DecodeOptions,
    drafts: Mapping[int, Drafts] | None = None,
    with_draft: bool = True,
) -> list[Generation]:
    """Each row is decoded by exactly one process, and every process gets all the results, in order."""
    check_features(models.info, features, models.name)

    def read(batch: Sequence[int]) -> list[Request]:
        return [Request(b"", features.features(row), None if drafts is None else drafts.get(row, ())) for row in batch]

    # Whole batches are shared out, so that the results do not depend on the number of processes.
    batches, mine = list(chunks(rows, models.batch_size(options))), []
    with console.progress("Captioning", len(ranks.share(batches))) as advance:
        for requests in read_ahead(read, ranks.share(batches)):
            found = side_by_side(lambda batch: batch.generate(with_draft), batches_of(models, requests, options))
            mine.append(list(chain.from_iterable(found)))
            advance(1)
    by_rank = ranks.gather(mine)
    return [each for index in range(len(batches)) for each in by_rank[index % len(by_rank)][index // len(by_rank)]]
