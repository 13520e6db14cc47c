"""Deriving a sample's further files from its first."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofetch._scout.name_rules import learn

seeded = settings(derandomize=True, deadline=None, database=None)

LAYOUTS = [
    ("/d/images/{id}.jpg", "/d/masks/{id}_mask.png"),
    ("/d/{group}/{id}.jpg", "/d/{group}/{id}.txt"),
    ("/d/leftImg8bit/{group}/{group}_{id}_leftImg8bit.png", "/d/gtFine/{group}/{group}_{id}_gtFine_labelIds.png"),
    ("/d/{id}/image.nii.gz", "/d/{id}/label.nii.gz"),
    ("/d/images/{group}/img_{id}.png", "/elsewhere/deeper/down/seg_{id}.npy"),
    ("/d/{id}/scan.npy", "/d/labels/{id}.json"),
    ("/d/lr/{id}x4.png", "/d/hr/{id}.png"),
    ("/d/{id}.wav", "/d/shared.json"),
]


def sample(layout, id, group="a"):
    return [form.format(id=id, group=group).encode() for form in layout]


@pytest.mark.parametrize("layout", LAYOUTS)
@seeded
@given(ids=st.lists(st.integers(0, 99999), min_size=4, max_size=4, unique=True))
def test_a_rule_from_three_examples_holds_for_a_fourth(layout, ids):
    *examples, (first, further) = (sample(layout, f"{id:05d}", group) for id, group in zip(ids, "aaab", strict=True))
    (rule,) = learn(examples)
    assert rule(first) == further


paths = st.lists(st.text("ab1._", max_size=4), min_size=1, max_size=3).map(
    lambda parts: "/".join(["", *parts]).encode()
)


@seeded
@given(st.lists(st.tuples(paths, paths), min_size=1, max_size=4), paths)
def test_any_rule_that_is_learned_fits_its_examples(examples, other):
    for rule in learn(examples) or ():
        assert [rule(first) for first, _ in examples] == [further for _, further in examples]
        assert isinstance(rule(other), bytes | None)


def test_unrelated_names_have_no_rule():
    assert learn([[b"/d/1.png", b"/d/x.npy"], [b"/d/2.png", b"/d/q.npy"]]) is None


def test_one_first_file_teaches_nothing():
    assert learn([[b"/d/index", b"/d/1.png"], [b"/d/index", b"/d/1.png"]]) is None


def test_single_files_need_no_rule():
    assert learn([[b"/d/1.png"]]) == []


def test_an_unlike_path_gets_no_answer():
    (rule,) = learn([sample(LAYOUTS[0], id) for id in (17, 23)])
    assert rule(b"/d/images/5.jpg") == b"/d/masks/5_mask.png"
    assert rule(b"/d/images/5.gif") is rule(b"/d/images/more/5.jpg") is None
