"""The drafts of JSON Schema that are understood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jsonschema
from referencing import Specification
from referencing.jsonschema import specification_with

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.schemas.keywords import REPLACEMENTS, Keyword
from greenroom.runtime.schemas.messages import quote


@dataclass(frozen=True, eq=False)
class Draft:
    metaschema: JsonObject
    specification: Specification[Any]
    keywords: Mapping[str, Keyword]
    ref_hides_siblings: bool

    def in_force(self, schema: JsonObject) -> JsonObject:
        return {"$ref": schema["$ref"]} if self.ref_hides_siblings and "$ref" in schema else schema


def _adapt(stock: Any) -> Draft:
    keywords = {name: REPLACEMENTS.get(name, rule) for name, rule in stock.VALIDATORS.items()}
    del keywords["format"]  # An annotation, as the specification has it by default.
    return Draft(
        metaschema=stock.META_SCHEMA,
        specification=specification_with(stock.META_SCHEMA["$schema"]),
        keywords=keywords,
        ref_hides_siblings="unevaluatedItems" not in keywords,  # Both changed in 2019-09.
    )


_DRAFTS = {
    stock.META_SCHEMA["$schema"].rstrip("#"): _adapt(stock)
    for stock in (
        jsonschema.Draft202012Validator,
        jsonschema.Draft201909Validator,
        jsonschema.Draft7Validator,
        jsonschema.Draft6Validator,
        jsonschema.Draft4Validator,
    )
}
DEFAULT_DRAFT = _DRAFTS["https://json-schema.org/draft/2020-12/schema"]


def draft_of(schema: Any, inherited: Draft) -> Draft:
    if not isinstance(schema, dict) or "$schema" not in schema:
        return inherited
    if draft := _DRAFTS.get(str(schema["$schema"]).rstrip("#")):
        return draft
    raise ValueError(f"$schema {quote(schema['$schema'])} is not one of {', '.join(_DRAFTS)}")
