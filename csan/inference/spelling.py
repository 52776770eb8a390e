"""From the ids that a search wrote for one photo to its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

from csan.decoding.constrained import Required
from csan.text.drafts import EncodedDraft
from csan.text.english import article, before_noun_phrase
from csan.text.mentions import Mention, Phrase, advance, holds
from csan.text.vocabulary import UNK, Vocabulary


@dataclass(frozen=True)
class Speller:
    vocabulary: Vocabulary
    draft: EncodedDraft | None = None  # whose words a second pass may copy
    mentions: Sequence[Mention] = ()
    required: Required = ()

    def word(self, word: int) -> str:
        """Empty for a special id."""
        return "".join(self.draft.decode([word], self.vocabulary) if self.draft else self.vocabulary.decode([word]))

    def text(self, ids: Sequence[int]) -> str:
        tokens: list[str] = []
        met, begun = frozenset[int](), Phrase()
        settled = 0  # the tokens up to the end of the last mention
        for word in filter(None, ids):  # without the padding
            tokens.append(self.word(word))
            step = advance(self.required, met, begun, word) if self.required else None
            met, begun, completed = step or (met, (), None)
            if completed:
                mention, tokens = self.mentions[completed[0]], tokens[: -completed[1]]
                if mention.names:
                    tokens = [*tokens[:settled], *self._before_noun_phrase(tokens[settled:])]
                tokens = self._ending_in(tokens, mention.text)
                settled = len(tokens)
        return self.vocabulary.tokeniser.join(list(filter(None, tokens)))

    def shown(self, token: str) -> str:
        """A token as a person would read it. A piece of a word has its space spelt as a letter."""
        return self.vocabulary.tokeniser.join([token]) if token else ""

    def _before_noun_phrase(self, tokens: list[str]) -> list[str]:
        """By their text, since a token may be a piece of a word."""
        join, tokens = self.vocabulary.tokeniser.join, list(filter(None, tokens))
        length = len(before_noun_phrase(join(tokens)))
        while tokens and len(join(tokens)) > length:
            tokens.pop()
        return tokens

    def _ending_in(self, tokens: list[str], text: str) -> list[str]:
        """With the article that `text` needs, where the tokens end in one."""
        literal = self.vocabulary.tokeniser.literal
        for each in ("a", "an", "A", "An"):
            if tokens[-1:] == literal(each):
                return [*tokens[:-1], *literal(each[0] + article(text)[1:]), *literal(text)]
        return [*tokens, *literal(text)]

    def awkward(self) -> list[Phrase]:
        """What would read badly once names replace their nouns: "a green Max", "Max that is", "a boy, Ann and Tom"."""
        mentions = list(zip(self.mentions, self.required, strict=True))
        found = [
            (*one, *other)
            for (first, ones), (second, others) in permutations(mentions, 2)
            if first.names or second.names
            for one, other in product(ones, others)
        ]
        wanted = {word for phrases in self.required for phrase in phrases for word in phrase}
        for mention, phrases in mentions:
            if mention.names:
                found += [(*one, *other) for one, other in product(phrases, self._known(["that", "who", "which"]))]
            if mention.names > 1:
                found += [each for each in self._known(mention.nouns) if wanted.isdisjoint(each)]
        return found

    def _known(self, words: Sequence[str]) -> list[Phrase]:
        return [tuple(ids) for ids in map(self.vocabulary.ids, words) if ids and UNK not in ids]

    def keeps_mentions(self, text: str) -> bool:
        """A copied word may repeat one, which the search cannot know."""
        return all(holds(text, each.text) == 1 for each in self.mentions)

    def with_mentions(self, text: str) -> str:
        """The last resort, where the search found no place for them."""
        return ", ".join(filter(None, [text, *(each.text for each in self.mentions if not holds(text, each.text))]))
