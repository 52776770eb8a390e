from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csan import CsanError
from csan.data import matching
from csan.data.matching import Matcher


def test_photos_that_share_a_base_name_take_linear_work():
    matcher = Matcher([f"v{n}/frame.jpg" for n in range(500)])
    with mock.patch.object(matching, "_folders", wraps=matching._folders) as looks:
        assert [matcher.find(f"clips/v{n}/frame.jpg") for n in range(500)] == list(range(500))
    assert looks.call_count <= 4 * 500


folders = st.lists(st.sampled_from("xyz"), max_size=3)


@given(st.lists(folders, min_size=1, max_size=5, unique_by=tuple), folders)
def test_a_name_finds_the_one_photo_whose_folders_agree(known, asked):
    fits = [index for index, each in enumerate(known) if all(map(str.__eq__, each[::-1], asked[::-1]))]
    matcher, name = Matcher(["/".join([*each, "a.jpg"]) for each in known]), "/".join([*asked, "a"])
    if len(fits) > 1:
        with pytest.raises(CsanError, match="could mean any of"):
            matcher.find(name)
    else:
        assert matcher.find(name) == next(iter(fits), None)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("/data/upload/3/0f3c9ab2-dog.jpg", "pets/dog.jpg", True),
        ("/data/upload/3/20c39ab2-dog.jpg", "20c39ab2-dog.jpg", True),
        ("0f3c9ab2-dog.jpg", "dog.jpg", True),
        ("https://example.org/my%20dog.jpg", "my dog.jpg", True),
        ("0f3c9ab2-dog.jpg", "77aa00bc-dog.jpg", False),
        ("391895.0", "000000391895.jpg", True),
        ("20240131-dog.jpg", "dog.jpg", False),
    ],
)
def test_uploads_and_urls_match_the_file_that_they_came_from(a, b, same):
    assert Matcher([a]).find(b) == Matcher([b]).find(a) == (0 if same else None)
