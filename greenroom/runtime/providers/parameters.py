"""A tool's parameters as providers and MCP clients accept them."""

from dataclasses import dataclass, field

from greenroom.runtime.documents import JsonObject, as_text, encode_sorted
from greenroom.runtime.schemas.inlining import ANNOTATIONS, DEFINED, as_object, inlined
from greenroom.runtime.schemas.subschemas import throughout

# OpenAI refuses these at the root, and Anthropic the first three. A reference there hides the
# properties from both.
_NOT_AT_THE_ROOT = {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}
_LONGEST_DESCRIPTION = 1024  # Azure OpenAI refuses a tool with more.
_HOW_MANY = {"anyOf": "at least one", "oneOf": "exactly one"}


def shown_parameters(description: str, parameters: JsonObject) -> tuple[str, JsonObject]:
    """The description too, since it gains the rules that the schema has to lose."""
    # Many models cannot follow a reference, and Anthropic takes no draft but 2020-12.
    schema = inlined(parameters)
    if schema.keys() & _NOT_AT_THE_ROOT:
        schema, words = _plain_object(schema)
        if len(longer := _followed_by(description, words)) <= _LONGEST_DESCRIPTION:
            description = longer
        elif words:
            schema["description"] = _followed_by(schema.get("description", ""), words)
    return description, throughout(schema | {"type": "object"}, spelt_out)


def spelt_out(schema: JsonObject) -> JsonObject:
    """The same rules, with nothing left to a default or a shorthand."""
    schema = dict(schema)
    kinds = schema.get("type", [])
    # OpenAI and Gemini refuse an array without `items`, and generators of clients drop its route.
    if "array" in ([kinds] if isinstance(kinds, str) else kinds):
        schema.setdefault("items", {})
    # They, and MCP's own schema of a tool, expect an object where `true` or `false` may stand.
    if schema.get("items") is False:
        most = len(schema.get("prefixItems", ()))
        schema["maxItems"] = min(most, schema.get("maxItems", most))
    if isinstance(schema.get("items"), bool):
        schema["items"] = {}
    if "properties" in schema:
        schema["properties"] = {name: as_object(s) for name, s in schema["properties"].items()}
    return schema


@dataclass
class _Shape:
    """What a schema says of an object, split into what a plain one can say and the rest."""

    properties: dict[str, JsonObject] = field(default_factory=dict)
    required: dict[str, None] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)


def _plain_object(root: JsonObject) -> tuple[JsonObject, str]:
    # `unevaluatedProperties` would mean something else without the branches.
    moved = {*_NOT_AT_THE_ROOT, "properties", "required", "unevaluatedProperties"}
    unread = dict(root.get("$defs", {}))
    shape = _shape_of({name: root[name] for name in root if name in moved}, unread)
    plain = {name: root[name] for name in root if name not in moved}
    plain["properties"] = shape.properties
    if shape.required:
        plain["required"] = list(shape.required)
    return plain, " ".join(f"The arguments must {rule}." for rule in shape.rules)


def _shape_of(given: JsonObject | bool, unread: JsonObject) -> _Shape:
    """Each definition is taken out of `unread`, so that many references to one cost no more."""
    rest = dict(as_object(given))
    required = dict.fromkeys(rest.pop("required", ()))
    declared = {name: as_object(each) for name, each in rest.pop("properties", {}).items()}
    shape = _Shape(declared | {name: {} for name in required if name not in declared}, required)

    parts = list(rest.pop("allOf", ()))
    if (name := rest.get("$ref", "").removeprefix(DEFINED)) in unread:
        parts.append(unread.pop(name))
        del rest["$ref"]
    _add_parts(shape, [_shape_of(each, unread) for each in parts])

    for keyword in _HOW_MANY:
        if keyword in rest:
            _add_choice(shape, keyword, [_shape_of(each, unread) for each in rest.pop(keyword)])
    if rest.get("additionalProperties") is False and "patternProperties" not in rest:
        del rest["additionalProperties"]  # Quoted without the properties, it would forbid them too.
        shape.rules.append(f"include nothing but {' and '.join(declared)}".removesuffix(" but "))
    if rest.get("type") == "object":
        del rest["type"]
    if rest := {name: rest[name] for name in rest if name not in ANNOTATIONS}:
        shape.rules.append(f"fit the JSON Schema {as_text(rest)}")
    return shape


def _add_parts(shape: _Shape, parts: list[_Shape]) -> None:
    demands = {name: [schema] for name, schema in shape.properties.items()}
    for part in parts:
        for name, schema in part.properties.items():
            demands.setdefault(name, []).append(schema)
        shape.required |= part.required
        shape.rules += part.rules
    for name, schemas in demands.items():
        shape.properties[name] = _combined("allOf", [schema for schema in schemas if schema])


def _add_choice(shape: _Shape, keyword: str, branches: list[_Shape]) -> None:
    options: dict[str, list[JsonObject]] = {}
    for branch in branches:
        for name, schema in branch.properties.items():
            options.setdefault(name, []).extend([] if schema == as_object(False) else [schema])
    for name, schemas in options.items():
        if not shape.properties.get(name):
            shape.properties[name] = _combined("anyOf", schemas) if all(schemas) else {}
    shape.required |= {
        name: None for name in branches[0].required if all(name in b.required for b in branches)
    }
    choices = (f"({number}) {_in_words(each, shape)}" for number, each in enumerate(branches, 1))
    shape.rules.append(f"do {_HOW_MANY[keyword]} of these: {'; '.join(choices)}")


def _in_words(branch: _Shape, whole: _Shape) -> str:
    clauses = [f"include {' and '.join(branch.required)}"] if branch.required else []
    for name, schema in branch.properties.items():
        if "const" in schema:
            clauses.append(f"have {name} = {as_text(schema['const'])}")
        elif schema == as_object(False):
            clauses.append(f"leave out {name}")
        elif schema and schema != whole.properties[name]:
            clauses.append(f"have {name} fit {as_text(schema)}")
    clauses += (f"[{rule}]" if rule.startswith("do ") else rule for rule in branch.rules)
    return ", ".join(clauses) or "fit the properties' schemas"


def _combined(keyword: str, schemas: list[JsonObject]) -> JsonObject:
    distinct = list({encode_sorted(schema): schema for schema in schemas}.values())
    return {keyword: distinct} if len(distinct) > 1 else next(iter(distinct), {})


def _followed_by(text: str, more: str) -> str:
    return "\n\n".join(filter(None, (text, more)))
