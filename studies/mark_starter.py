"""Give a model file a starter's terms, and the words that it may not say: python studies/mark_starter.py MODEL

They are in the file so that they go with any copy of it. The runs that it came through are its own, and need no credit.
"""

import sys
from dataclasses import replace
from pathlib import Path

from csan.model_file import read_info, rewrite_model
from csan.project.models import STARTER_TERMS
from csan.text.personal import PERSONAL

if __name__ == "__main__":
    (path,) = map(Path, sys.argv[1:])
    rewrite_model(path, replace(read_info(path), terms=STARTER_TERMS, unsaid_words=PERSONAL, tuned_from=[]))
