"""JSON Schema checks that fetch nothing and cannot stall."""

import json
import re
from typing import Any

from greenroom.runtime.errors import Problem, invalid
from greenroom.runtime.schemas.drafts import DEFAULT_DRAFT, DRAFT_WITH_FORMATS
from greenroom.runtime.schemas.faults import require_sound
from greenroom.runtime.schemas.messages import broken_rule, describe
from greenroom.runtime.schemas.shortcut import shortcut
from greenroom.runtime.schemas.walker import MAX_CHECK_SECONDS, Deadline, Walker, resolver_for


class Schema:
    """A document that passed `check_schema`. Any number of threads may use it at once."""

    def __init__(self, document: dict[str, Any], *, check_formats: bool = False) -> None:
        self._document = document
        self._draft = (DRAFT_WITH_FORMATS if check_formats else DEFAULT_DRAFT).of(document)
        self._resolver = resolver_for(document, self._draft)
        self._shortcut = shortcut(document)
        # Patterns and references can make even the check of a small value take long.
        is_costly = re.search(r'"(pattern\w*|\$\w*[rR]ef)"', json.dumps(document))
        self.is_plain = self._shortcut is not None or not is_costly

    def plainly_accepts(self, value: Any) -> bool:
        """Quick, whatever the schema. False only means that `violation` must look closer."""
        return self._shortcut is not None and self._shortcut(value)

    def violation(self, value: Any, deadline: Deadline | None = None) -> Problem | None:
        """What is wrong with `value` and where, or None. Never raises."""
        try:
            if self.plainly_accepts(value):
                return None
            walker = Walker(self._draft, self._resolver, deadline or Deadline())
            error = walker.first_error(value, self._document)
            return None if error is None else Problem(describe(error), broken_rule(error))
        except TimeoutError:
            problem = f"the check against the schema takes too long (over {MAX_CHECK_SECONDS:g} s)"
        except RecursionError:
            problem = "the check against the schema is nested too deeply"
        except Exception as error:
            problem = f"the value cannot be checked against the schema ({type(error).__name__})"
        return Problem(problem)


def check_schema(document: dict[str, Any], field: str) -> None:
    """Refuse a schema that could not be applied to every value."""
    try:
        # Subschemas are told apart by identity, and a Python caller may use one object twice.
        require_sound(json.loads(json.dumps(document)))
    except ValueError as error:
        raise invalid(field, f"The schema is not valid: {error}.") from error
    except TimeoutError as error:
        raise invalid(field, "The schema takes too long to check. Make it smaller.") from error
    except RecursionError as error:
        raise invalid(field, "The schema is nested too deeply.") from error
    except (AttributeError, TypeError) as error:
        # The resolver reads identifiers before any metaschema of an inner draft has seen them.
        raise invalid(field, "The schema has a part that does not fit its $schema.") from error
