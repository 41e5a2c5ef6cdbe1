"""Schemas that Greenroom takes, and that a provider or a client would trip over as they are."""

from tests.support import guests

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
CONTACT = {"email": TEXT, "phone": TEXT}
EITHER = [{"required": ["email"]}, {"required": ["phone"]}]


def of(**properties):
    return {"type": "object", "properties": properties}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def paying(kind, field):
    return {"properties": {"kind": {"const": kind}, field: TEXT}, "required": ["kind", field]}


def chain(length, link):
    links = {f"d{n}": link(ref(f"d{n + 1}")) for n in range(length)}
    return of(a=ref("d0")) | {"$defs": links | {f"d{length}": WHOLE}}


ADDRESS = {"$id": "parts/address", "$defs": {"zip": WHOLE}} | of(zip=ref("zip"))
NODE = of(n=WHOLE, next=ref("node"), tags={"type": "array"})

# By name: a schema, arguments that fit it, and arguments that do not.
PARAMETERS = {
    "later_words": (
        DRAFT_4 | of(n=WHOLE | {"examples": 5, "deprecated": "soon", "minContains": "", "then": 1}),
        {"n": 1},
        {"n": "a"},
    ),
    "any_of": (of(**CONTACT) | {"anyOf": EITHER}, {"phone": "1"}, {}),
    "one_of": (
        of() | {"oneOf": [paying("card", "number"), paying("bank", "iban")]},
        {"kind": "bank", "iban": "NO1"},
        {"kind": "bank", "number": "1"},
    ),
    "all_of": (
        of(n=WHOLE) | {"allOf": [of(n={"minimum": 1}), of(**CONTACT) | {"anyOf": EITHER}]},
        {"n": 1, "email": "a"},
        {"n": 1},
    ),
    "wrapped": (
        of() | ref("it") | {"$defs": {"it": of(**CONTACT) | {"additionalProperties": False}}},
        {"email": "a"},
        {"fax": "1"},
    ),
    "negation": (of(**CONTACT) | {"not": {"required": ["email"]}}, {}, {"email": "a"}),
    "choices": (of(n=WHOLE) | {"enum": [{"n": 1}]}, {"n": 1}, {"n": 2}),
    "closed": (
        of() | {"anyOf": [{"patternProperties": {"^x": WHOLE}}], "unevaluatedProperties": False},
        {"x1": 1},
        {"y": 1},
    ),
    "arrays": (
        of(
            plain={"type": "array"},
            nested={"type": ["array", "null"], "items": {"type": "array", "items": True}},
            pair={"type": "array", "prefixItems": [TEXT, WHOLE], "items": False},
        ),
        {"plain": [1], "nested": [[1]], "pair": ["a", 1]},
        {"pair": ["a", 1, 2]},
    ),
    "relative_id": (
        of(home=ADDRESS, work=ref("work")) | {"$defs": {"work": ADDRESS | {"$id": "parts/work"}}},
        {"home": {"zip": 1}, "work": {"zip": 2}},
        {"work": {"zip": "2"}},
    ),
    "recursive_id": (
        of(list={"$id": "parts/list", "$defs": {"node": NODE}} | ref("node")),
        {"list": {"next": {"n": 1}}},
        {"list": {"next": {"n": "1"}}},
    ),
    "recursive_root": (
        {"type": "object", "$defs": {"node": NODE}} | ref("node"),
        {"next": {"n": 1}},
        {"next": {"n": "1"}},
    ),
    "into_a_branch": (
        of() | {"anyOf": [of(n=WHOLE, next={"$ref": "#/anyOf/0"})]},
        {"next": {"n": 1}},
        {"next": {"n": "1"}},
    ),
    "dynamic": (
        of(n=WHOLE, next={"$dynamicRef": "#node"}) | {"$dynamicAnchor": "node"},
        {"next": {"n": 1}},
        {"next": {"n": "1"}},
    ),
    "draft_4": (
        DRAFT_4
        | of(n={"minimum": 0, "exclusiveMinimum": True}, pair={"type": "array", "items": [TEXT]}),
        {"n": 1, "pair": ["a", 1]},
        {"n": 0},
    ),
    "deep": (chain(150, lambda inner: of(a=inner)), {"a": {}}, {"a": 1}),
    "doubling": (chain(24, lambda inner: of(a=inner, b=inner)), {"a": {}}, {"a": 1}),
    "heavy": (
        of(**{f"p{n}": ref("big") for n in range(200)})
        | {"$defs": {"big": WHOLE | {"description": "x" * 20_000}}},
        {"p1": 1},
        {"p1": "1"},
    ),
    "unread_keyword": (of(n=WHOLE | {"additionalItems": ref("absent")}), {"n": 1}, {"n": "1"}),
}

CENTS = {"type": "number", "multipleOf": 0.01}

# By name: an output schema, and a result that Greenroom finds to fit it.
OUTPUTS = {
    "cents": (of(total=CENTS) | {"required": ["total"]}, {"total": 19.99}),
    "format": (of(at=TEXT | {"format": "date-time"}), {"at": "2027-01-05 14:30"}),
    "pattern": (of(name=TEXT | {"pattern": r"^\p{L}+\-?$"}), {"name": "Åse"}),
    "names": (
        {"patternProperties": {r"^\p{L}$": WHOLE}, "additionalProperties": False},
        {"å": 1},
    ),
    "one_of": (of(n={"oneOf": [CENTS, {"multipleOf": 7}]}), {"n": 19.99}),
    "negation": (of(n={"not": {"multipleOf": 2}}), {"n": 3}),
    "condition": (of(n={"if": {"multipleOf": 0.01}, "else": TEXT}), {"n": 19.99}),
    "tuple": (of(row={"prefixItems": [TEXT], "items": WHOLE}), {"row": ["a", 1]}),
    "large": (
        of(ids={"uniqueItems": True}, n={"exclusiveMinimum": 2**53}),
        {"ids": [2**53, 2**53 + 1], "n": 2**53 + 1},
    ),
    "inherited": (of(constructor=TEXT, never={"enum": []}), {}),
    "extensions": (of(n={"nullable": True, "id": "n"}) | {"$async": True}, {"n": 1}),
    "draft_4": (DRAFT_4 | of(n={"minimum": 0, "exclusiveMinimum": True, "const": 9}), {"n": 0.5}),
    "unchecked_note": (DRAFT_7 | of(n={"deprecated": "soon"}), {"n": 1}),
    "draft_7": (
        DRAFT_7 | of(n={"$ref": "#/definitions/n", "maximum": 0}) | {"definitions": {"n": WHOLE}},
        {"n": 1},
    ),
    "recursive": (of(total=CENTS, next={"$ref": "#"}), {"next": {"total": 19.99}}),
    "relative_id": (of(home=ADDRESS), {"home": {"zip": 1}}),
}


async def register_parameters(shop):
    module = guests.answering({})
    for name, (schema, *_) in PARAMETERS.items():
        await shop.functions.create(name, description="D.", parameters=schema, module=module)


async def register_outputs(shop):
    """Each as `read_<name>`, and as `write_<name>`, which puts an order under its name."""
    await shop.datastores.create("orders")
    for name, (schema, result) in OUTPUTS.items():
        fields = {"description": "D.", "parameters": of(), "output_schema": schema}
        put = {"op": "put", "datastore": "orders", "key": name, "data": {}}
        writing = guests.answering({"result": result, "operations": [put]})
        await shop.functions.create(f"read_{name}", **fields, module=guests.answering(result))
        await shop.functions.create(f"write_{name}", **fields, module=writing, writes=["orders"])


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from objects_in(member)
