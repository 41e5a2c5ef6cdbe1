"""The drafts of JSON Schema that are understood."""

from typing import Any

import jsonschema
from referencing.jsonschema import specification_with

from greenroom.runtime.schemas.formats import check_format
from greenroom.runtime.schemas.keywords import REPLACEMENTS
from greenroom.runtime.schemas.walker import Draft

_STOCK = (
    jsonschema.Draft202012Validator,
    jsonschema.Draft201909Validator,
    jsonschema.Draft7Validator,
    jsonschema.Draft6Validator,
    jsonschema.Draft4Validator,
)


def _adapt(stock: Any, known: dict[str, Draft], check_formats: bool) -> Draft:
    keywords = {name: REPLACEMENTS.get(name, rule) for name, rule in stock.VALIDATORS.items()}
    if check_formats:
        keywords["format"] = check_format
    else:
        del keywords["format"]  # An annotation, as the specification has it by default.
    return Draft(
        metaschema=stock.META_SCHEMA,
        specification=specification_with(stock.META_SCHEMA["$schema"]),
        keywords=keywords,
        ref_hides_siblings="unevaluatedItems" not in keywords,  # Both changed in 2019-09.
        known=known,
    )


def _default_draft(*, check_formats: bool) -> Draft:
    """Whichever draft a subschema switches to treats formats as this one does."""
    known: dict[str, Draft] = {}
    for stock in _STOCK:
        known[stock.META_SCHEMA["$schema"].rstrip("#")] = _adapt(stock, known, check_formats)
    return known["https://json-schema.org/draft/2020-12/schema"]


DEFAULT_DRAFT = _default_draft(check_formats=False)
DRAFT_WITH_FORMATS = _default_draft(check_formats=True)
