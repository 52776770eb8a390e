"""Write csan/text/everyday.txt: the words of studies/wide's training captions and of the tags, commonest first.

Neither names a person or an illness, so a model that knows only these words gives nothing away.
"""

from pathlib import Path

from csan.data.captions.read import read_captions
from csan.text.private import EVERYDAY
from csan.text.ptb import tokenize
from csan.text.tags import tag_names
from csan.text.vocabulary import count_words

entries = read_captions([Path(__file__).parents[1] / "studies" / "wide" / "captions.tsv"])
texts = [caption for each in entries if each.split == "train" for caption in each.captions]
texts += [name for name in tag_names() if name.islower()]
words = [word for word, _ in count_words(map(tokenize, texts)).most_common() if not any(map(str.isdigit, word))]
EVERYDAY.write_text("".join(f"{word}\n" for word in words), "utf-8")
