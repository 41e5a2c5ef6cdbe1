"""Named SQL: what a statement accepts."""

import pytest

from greenroom.storage.engine.statements import Statement

FIND = Statement("notes.find", "SELECT 1 WHERE shelf = :shelf\nAND id = :id -- optional")


def test_a_misspelt_filter_is_an_error_and_not_a_wider_query():
    with pytest.raises(TypeError, match="find has no parameter 'idd'"):
        FIND(shelf="a", idd="b")


def test_a_missing_parameter_is_an_error():
    with pytest.raises(TypeError, match="find needs the parameter 'shelf'"):
        FIND(id="b")


def test_picking_takes_only_what_is_required():
    assert FIND.picking({"shelf": "a", "id": "b", "other": "c"}).values == {"shelf": "a"}
    with pytest.raises(TypeError, match="no parameter 'idd'"):
        FIND.picking({"shelf": "a"}, idd="b")
