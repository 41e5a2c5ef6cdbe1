"""An output schema that no MCP client can find broken by a result that Greenroom has accepted.

The official clients check each result, after its writes have committed, and throw if it does not
fit. They use other validators, drafts and numbers than Greenroom does. So only the keywords on
which all agree are kept. `not` and `if` are not among them, and `oneOf` becomes `anyOf`: there, a
looser subschema could make the whole stricter.
"""

from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.providers.parameters import spelt_out
from greenroom.runtime.schemas.inlining import inlined
from greenroom.runtime.schemas.subschemas import throughout

_AGREED = {
    *("type", "enum", "const", "allOf", "anyOf"),
    *("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    *("items", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("title", "description", "default"),
}
# Clients divide floats, so that 19.99 is no multiple of 0.01. They enforce formats, and their
# dialects of regular expressions differ. A model can still read these in the description.
_IN_WORDS = ("multipleOf", "format", "pattern")
# The TypeScript client finds these in every object, as functions.
_INHERITED = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"),
    *("toString", "valueOf", "__proto__"),
}


def shown_output(schema: JsonObject) -> JsonObject:
    return throughout(inlined(schema), _loosened)


def _loosened(schema: JsonObject) -> JsonObject:
    kept = {name: value for name, value in schema.items() if name in _AGREED}
    if "oneOf" in schema:
        kept.setdefault("anyOf", schema["oneOf"])
    # Each of the second kind is about what the first leaves over.
    for first, second in (("patternProperties", "additionalProperties"), ("prefixItems", "items")):
        if first in schema:
            kept.pop(second, None)
    for bound in ("exclusiveMinimum", "exclusiveMaximum"):
        if abs(kept.get(bound, 0)) >= 2**53:  # JavaScript may round a value onto it.
            del kept[bound]
    if kept.get("enum") == []:  # The TypeScript client cannot compile it.
        del kept["enum"]
    for name in _INHERITED.intersection(kept.get("properties", ())):
        kept["properties"] = kept["properties"] | {name: {}}
    if notes := [f"{name}: {as_text(schema[name])}" for name in _IN_WORDS if name in schema]:
        kept["description"] = f"{kept.get('description', '')} ({', '.join(notes)})".lstrip()
    return spelt_out(kept)
