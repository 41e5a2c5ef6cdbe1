"""The drafts of JSON Schema that are understood."""

from typing import Any

import jsonschema
from referencing.jsonschema import specification_with

from greenroom.runtime.schemas.keywords import REPLACEMENTS
from greenroom.runtime.schemas.walker import Draft

_DRAFTS: dict[str, Draft] = {}


def _adapt(stock: Any) -> Draft:
    keywords = {name: REPLACEMENTS.get(name, rule) for name, rule in stock.VALIDATORS.items()}
    del keywords["format"]  # An annotation, as the specification has it by default.
    return Draft(
        metaschema=stock.META_SCHEMA,
        specification=specification_with(stock.META_SCHEMA["$schema"]),
        keywords=keywords,
        ref_hides_siblings="unevaluatedItems" not in keywords,  # Both changed in 2019-09.
        known=_DRAFTS,
    )


_DRAFTS |= {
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
