"""METEOR and SPICE. SPICE's own program cannot run without CoreNLP, so a script stands in for Java there."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from csan.metrics.scores import score
from csan.metrics.spice import CORENLP_JARS
from tests.metrics.test_scores import CANDIDATES, REFERENCES, write_case
from tests.official import scorer_folder

posix = pytest.mark.skipif(os.name != "posix", reason="uses a script as a program")


@pytest.fixture
def java(tmp_path, monkeypatch):
    pytest.importorskip("pycocoevalcap")

    def install(body, version="11.0.2"):
        path = tmp_path / "java" / "bin" / "java"
        path.parent.mkdir(parents=True)
        head = f"#!{sys.executable}\nimport json, os, sys, time\n"
        path.write_text(f"{head}if '-version' in sys.argv: sys.exit('openjdk version \"{version}\"')\n{body}")
        path.chmod(0o755)
        monkeypatch.setenv("JAVA_HOME", str(path.parent.parent))

    return install


def test_meteor_keeps_captions_paired_in_any_locale_and_folder_and_leaves_no_files(monkeypatch):
    home = Path("My Programs").absolute()
    shutil.copytree(scorer_folder() / "meteor", home / "meteor")
    monkeypatch.setattr("csan.metrics.meteor.scorer_folder", lambda: home)
    before = sorted(home.rglob("*"))
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    found = score([CANDIDATES[0].replace(" rides", "\r\nrides"), *CANDIDATES[1:]], REFERENCES, ["meteor"])
    assert found.corpus == pytest.approx({"METEOR": 0.32263273})
    assert sorted(home.rglob("*")) == before


@posix
def test_a_separator_in_a_caption_never_reaches_meteor(java):
    from csan.metrics.meteor import meteor

    java(
        "for line in sys.stdin:\n"
        "    kind, *parts = line.split('|||')\n"
        "    print(len(parts) if kind == 'SCORE ' else '\\n'.join([*map(str.strip, parts), '0.5']), flush=True)"
    )
    assert meteor(["a ||| b\rc", "d"], [["e|||f"], ["g", "h\ni"]])[1].tolist() == [2, 3]


def test_without_java_the_other_scores_are_kept(csan, monkeypatch):
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    result = csan.attempt("score", *write_case(), "--metrics", "cider,meteor", "--json")
    assert (result.status, list(result.json)) == (1, ["CIDEr"])
    assert "METEOR is unavailable: Java is not installed" in result.err


@posix
def test_a_hanging_java_is_stopped_and_leaves_no_child(csan, java, monkeypatch):
    java(f"open({str(Path('pid').absolute())!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)")
    monkeypatch.setenv("CSAN_JAVA_TIMEOUT", "2")
    assert "no answer in 2 s" in csan.error("score", *write_case(), "--metrics", "meteor")
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@posix
@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("Picked up JAVA_TOOL_OPTIONS: -x\nCould not reserve enough space", "(Could not reserve enough space)"),
        ("Loading\njava.lang.OutOfMemoryError: heap\n\tat a.b\nLoading", "(java.lang.OutOfMemoryError: heap)"),
        ("java.lang.RuntimeException\n\tat a.b\nCaused by: java.io.IOException: no\n\t... 3 more", "IOException: no)"),
    ],
)
def test_a_failing_java_is_quoted(csan, java, said, cause):
    java(f"sys.exit({said!r})")
    assert cause in csan.error("score", *write_case(), "--metrics", "meteor")


@posix
@pytest.mark.parametrize(("version", "remedy"), [("17.0.1", "Java 8 or 11"), ("1.8.0_402", CORENLP_JARS[1])])
def test_spice_says_what_it_lacks(csan, java, version, remedy):
    java("", version)
    assert remedy in csan.error("score", *write_case(), "--metrics", "spice")


@posix
def test_spice_is_given_tokens_and_no_cache_and_is_read_by_id(java, monkeypatch):
    for name in CORENLP_JARS:
        Path(name).touch()
    monkeypatch.setenv("CSAN_CORENLP", ".")
    java(
        "assert '-cache' not in sys.argv and 'corenlp-3.6.0-models' in sys.argv[sys.argv.index('-cp') + 1]\n"
        "items = json.load(open(sys.argv[sys.argv.index('edu.anu.spice.SpiceScorer') + 1]))\n"
        "out = [{'image_id': i['image_id'], 'scores': {'All': {'f': float(i['test'] in i['refs'])}}} for i in items]\n"
        "json.dump(out[::-1], open(sys.argv[sys.argv.index('-out') + 1], 'w'))"
    )
    found = score(["A bus.", "no", "no", "no"], [["a bus"]] * 4, ["spice"])
    assert (found.corpus, found.per_image["SPICE"].tolist()) == ({"SPICE": 0.25}, [1, 0, 0, 0])
