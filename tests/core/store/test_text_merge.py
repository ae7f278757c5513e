import re

from hypothesis import given
from hypothesis import strategies as st

from kiln_core.store.text_merge import merge_text

LABELS = ("ours", "theirs")
TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=8).map("".join)
CONFLICT = re.compile(r"<<<<<<< ours\n(.*?)=======\n(.*?)>>>>>>> theirs\n", re.DOTALL)
EDITS = st.sampled_from(["{line}", "", "{side} {line}", "{line}{side} after {line}"])


def edited(edits, side):
    return [edit.format(line=f"line {n}\n", side=side) for n, edit in enumerate(edits)]


@given(TEXTS, TEXTS)
def test_one_edit_alone_or_the_same_edit_twice_gives_that_edit(base, edit):
    for sides in (base, edit), (edit, base), (edit, edit):
        assert merge_text(base, *sides, LABELS) == (edit, False)


@given(TEXTS, TEXTS, TEXTS)
def test_the_order_of_the_sides_matters_only_between_the_markers(base, ours, theirs):
    text, has_conflicts = merge_text(base, ours, theirs, LABELS)
    swapped, _ = merge_text(base, theirs, ours, LABELS)
    assert CONFLICT.sub(r"\1", text) == CONFLICT.sub(r"\2", swapped)
    assert has_conflicts == bool(CONFLICT.search(text))


@given(st.lists(st.tuples(st.booleans(), EDITS), max_size=8))
def test_edits_that_are_a_line_apart_all_apply(choices):
    def whole(wanted):
        edits = [edit if wanted(is_ours) else "{line}" for is_ours, edit in choices]
        return "".join(f"{piece}gap {n}\n" for n, piece in enumerate(edited(edits, "new")))

    base, both = whole(lambda _: False), whole(lambda _: True)
    ours, theirs = whole(bool), whole(lambda is_ours: not is_ours)
    assert merge_text(base, ours, theirs, LABELS) == (both, False)


@given(st.lists(st.tuples(EDITS, EDITS), max_size=8))
def test_no_new_line_is_lost(pairs):
    base = edited(["{line}"] * len(pairs), "")
    ours, theirs = (edited([pair[n] for pair in pairs], side) for n, side in enumerate(LABELS))
    text, _ = merge_text("".join(base), "".join(ours), "".join(theirs), LABELS)
    for side, lines in zip(LABELS, (ours, theirs), strict=True):
        new = re.compile(rf"^{side} .*", re.MULTILINE)
        assert new.findall(text) == new.findall("".join(lines))


def test_a_conflict_holds_only_the_lines_that_differ_whatever_the_line_ends():
    merged = merge_text("a\nb\n", "a\r\nx\r\n1\r\ny\r\n", "a\nx\n2\ny", LABELS)
    assert merged == ("a\nx\n<<<<<<< ours\n1\n=======\n2\n>>>>>>> theirs\ny\n", True)
