"""JSON Lines and JSON lists."""

import json

import pytest

from tests.support.loading import fault, faults, read

ITEMS = [
    {"sku": "00123", "name": "Café \U0001f600 \\ud800", "unit_price": 2.0, "left": 2**64 - 1},
    {"sku": "A-2", "name": "", "unit_price": 0.1, "tags": [{"a": None}, 1e-7]},
]
RECORDS = {item["sku"]: item for item in ITEMS}
LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in ITEMS)
LIST = json.dumps(ITEMS, indent=2)
DUMP = "".join(json.dumps({"$key": key, "$data": data}) + "\n" for key, data in RECORDS.items())


@pytest.mark.parametrize("name", ["products", "a.JSON", "a.jsonl"])
@pytest.mark.parametrize("content", [LINES, LIST, json.dumps(ITEMS), DUMP], ids=range(4))
def test_every_form_gives_the_same_records(content, name):
    for saved in (content, "\ufeff" + content, "\n" + content.replace("\n", "\r\n\r\n")):
        assert repr(read(saved, name=name)) == repr(RECORDS)
    assert read(content.encode("utf-16"), name=name, encoding="utf-16") == RECORDS


def test_a_dump_needs_no_key_and_may_be_empty():
    assert repr(read(DUMP, key=None)) == repr(RECORDS)
    assert read("", key=None) == read("[]") == {}


def test_a_whole_number_is_a_key_and_keeps_its_type_in_the_data():
    assert read('{"ID": 7, "x": 1}', None, key="id", skip_columns=["x"]) == {"7": {"ID": 7}}


def test_an_escape_may_lie_across_the_pieces_in_which_a_list_is_read():
    items = [{"sku": str(n), "name": "x" * n + "\U0001f600\\" * 6000} for n in range(14)]
    assert list(read(json.dumps(items)).values()) == items


@pytest.mark.parametrize("wrapped", ["{}", "[{}]"])
@pytest.mark.parametrize(
    ("item", "said"),
    [
        ('{"sku": "A", "name": "a", "name": "b"}', 'has the field "name" twice'),
        ('{"sku": "A", "name": "a",}', "is not valid JSON"),
        ('{"sku": "A", "name": "a"', "is not valid JSON"),
        ('{"sku": "A", "name": "\\ud800"}', "lone surrogate"),
        ('{"sku": "\\ud800", "name": "a"}', "lone surrogate"),
        ('{"sku": "A", "name": "\\u0000"}', "NUL"),
        ('{"sku": "A", "name": "a", "left": 1e999}', "infinite"),
        ('{"sku": "A", "name": "a", "left": "1"}', 'row 1, column "left": "1" is not of type'),
        ('{"name": "a"}', 'row 1, column "sku": The key is missing. This row has ["name"]'),
        ('{"sku": 1.5, "name": "a"}', "A key is text or a whole number"),
        ('{"$key": "A", "$data": 1}', "1 is not an object"),
        ('{"sku": "A", "name": "a", "x": ' + "[" * 70 + "]" * 70 + "}", "json_depth"),
        ('{"sku": "A", "name": "a", "x": ' + "[" * 2000 + "]" * 2000 + "}", "json_depth"),
        ("7", "row 1: 7 is not an object"),
    ],
    ids=lambda given: given[-20:],
)
def test_a_refusal_names_its_cause(item, said, wrapped):
    assert said in faults(wrapped.format(item), name="a.json")[0]


def test_faults_of_the_whole_file_are_told_once():
    assert "Name the key's field with --key" in fault(LINES, key=None)
    assert "spans several lines" in fault(json.dumps({"products": ITEMS}, indent=2))
    assert fault(LIST[:-20]).startswith("row 2: The list is not valid JSON")
    assert fault(LIST + LIST).startswith("row 3: The list is not valid JSON")


def test_lines_are_checked_past_a_broken_one():
    assert faults(LINES + "\n// note\n" + LINES.splitlines()[1]) == [
        "row 4: The line is not valid JSON: Expecting value at character 1.",
        'row 5, column "sku": The key "A-2" is repeated from row 2.',
    ]
