from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from csan.report.tables import TextTable, latex, markdown


@given(st.text("ab1 _*`[]()<>&;#~|\\!$", min_size=1, max_size=12).filter(lambda text: text == text.strip()))
@example("__init__")
@example("&amp; ~~a~~ a_b_")
def test_a_cell_is_rendered_as_it_was_written(cell):
    tokens = MarkdownIt("js-default").parse(markdown([TextTable("title", ["h"], [[cell]], 1)]))
    *_, last = (token for token in tokens if token.type == "inline")
    assert [(each.type, each.content) for each in last.children] == [("text", cell)]


def test_a_row_never_starts_with_an_argument_of_the_line_break():
    text = latex([TextTable("t", ["h"], [["[ours]"], ["*best"], ["--base"]], 1)])
    assert text.splitlines()[7:10] == [r"{[}ours{]} \\", r"{*}best \\", r"-{}-base \\"]
