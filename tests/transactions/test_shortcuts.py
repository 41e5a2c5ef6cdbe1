"""The quick ways to check a schema and to follow a path agree with the general ways."""

from datetime import UTC
from random import Random

import jmespath
import jsonschema

from greenroom.runtime.expressions import Expression
from greenroom.runtime.schemas.shortcut import shortcut

SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -3, "", "a", "abc"]


def any_value(random, depth=3):
    match random.randrange(4) if depth else 0:
        case 2:
            return [any_value(random, depth - 1) for _ in range(random.randrange(3))]
        case 3:
            names = random.sample("abc", random.randrange(4))
            return {name: any_value(random, depth - 1) for name in names}
    return random.choice(SCALARS)


def any_schema(random, depth=2):
    if not depth or random.random() < 0.1:
        return random.choice([True, False, {}])
    kind = random.choice(["object", "array", "string", "integer", "number", "boolean", "null"])
    inner = [any_schema(random, depth - 1) for _ in range(3)]
    keywords = {
        "object": {
            "properties": {"a": inner[0], "b": inner[1]},
            "required": ["a"],
            "additionalProperties": inner[2],
        },
        "array": {"items": inner[0], "minItems": 1, "maxItems": 1, "uniqueItems": True},
        "string": {"enum": ["a", "", 1], "minLength": 1, "maxLength": 2},
        "integer": {"minimum": 0, "maximum": 0, "multipleOf": 2},
        "number": {"minimum": 1, "maximum": 2, "exclusiveMinimum": 1},
    }.get(kind, {"const": True})
    chosen = {name: value for name, value in keywords.items() if random.random() < 0.4}
    return {"type": random.choice([kind, kind, [kind, "null"]]), **chosen}


def test_the_shortcut_accepts_only_what_fits():
    random, accepted = Random(1), 0
    for _ in range(1500):
        if accepts := shortcut(schema := any_schema(random)):
            validator = jsonschema.Draft202012Validator(schema)
            for value in filter(accepts, (any_value(random) for _ in range(40))):
                accepted += 1
                assert validator.is_valid(value), (schema, value)
    assert accepted > 5000


def test_a_path_gives_what_the_library_gives():
    random, found = Random(1), 0
    paths = ("a", "a.b", "a.b.c", "a[*].b", "a.b[*].c", "a[*].b.c", "a[*]", "a[*].b[*].c")
    for source in (*paths, "'a'", "'a'.b", "'a'[*]"):
        ours, theirs = Expression(source), jmespath.compile(source)
        assert ours.is_path
        for _ in range(2000):
            document = {"a": any_value(random, 4)}
            result = ours.search(document, UTC)
            assert repr(result) == repr(theirs.search(document)), (source, document)
            found += bool(result)
    assert found > 1000
