"""Every command, option and page that a message or a doc names exists."""

import ast
import re
from pathlib import Path

import pytest
import typer

from csan.cli.commands import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("csan/starter*/*.md")]
FLAGS = {
    name: {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
    for name, command in typer.main.get_command(app).commands.items()
}
NOT_CSAN_S = {
    "--gru-layers",
    "--bag-weight",
    "--rm",
    "--shm-size",
    "--gpus",
    "--build-arg",
    "--user",
}  # the example plugins', and Docker's
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z]")


def messages():
    for path in ROOT.glob("csan/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and re.search("Error|warn|note|NoSuch|Missing", ast.unparse(node.func)):
                yield from (each.value for each in ast.walk(node) if isinstance(getattr(each, "value", None), str))


def test_each_command_that_is_spelt_out_has_its_options():
    texts = [*messages(), *(path.read_text() for path in (*PAGES, *ROOT.glob("studies/*.toml")))]
    uses = [use for text in texts for use in re.findall(rf"(?:csan |`)({'|'.join(FLAGS)}) ([^`\n#;|]*)", text)]
    assert len(uses) > 50
    assert [
        (name, flag) for name, rest in uses for flag in FLAG.findall(rest) if flag not in FLAGS[name] | NOT_CSAN_S
    ] == []


def commands_in(text):
    """In code, or after a colon in a message. Elsewhere, "csan" starts an ordinary sentence."""
    code = "\n".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL))
    return {*re.findall(r"(?m)^(?:\$ )?csan ([a-z-]+)", code), *re.findall(r"(?:`|with: |Try: )csan ([a-z-]+)", text)}


def test_each_command_that_is_named_exists():
    assert commands_in("Run `csan polish`.\n```sh\ncsan shine a.jpg\n```") == {"polish", "shine"}
    named = set().union(*map(commands_in, [*messages(), *(page.read_text() for page in PAGES)]))
    assert len(named) > 10 and {name for name in named if not name.startswith("-")} <= set(FLAGS)


def test_each_option_that_is_named_alone_exists():
    spans = [span for page in PAGES for span in re.findall(r"`(--[^`]*)`", page.read_text())]
    ours = [text for text in messages() if not re.search("pip |micromamba |docker ", text)]
    benchmarks = {flag for path in ROOT.glob("benchmarks/*.py") for flag in FLAG.findall(path.read_text())}
    named = {flag for text in (*spans, *ours) for flag in FLAG.findall(text)}
    assert named - set().union(*FLAGS.values(), benchmarks, NOT_CSAN_S) == set()


@pytest.mark.parametrize("command", ["run", "train", "vocab", "evaluate", "score", "compare", "report", "study"])
def test_a_command_that_looks_for_captions_takes_the_options_that_its_messages_advise(command):
    assert {"--captions"} <= FLAGS[command]
    assert command == "study" or {"--image-column", "--caption-column", "--sheet"} <= FLAGS[command]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
