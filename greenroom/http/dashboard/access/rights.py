"""A key's rights in words, and the rules among them that have nothing to apply to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from greenroom.runtime.access.accounts import Rights
from greenroom.runtime.access.callers import DEFAULT_VERBS, Verb
from greenroom.runtime.access.policy import Rule, matches
from greenroom.runtime.transactions.functions import TOOL_PREFIX

VERBS: dict[Verb, str] = {
    "tooling": "functions",
    "datastores": "datastores",
    "files": "files",
    "memory": "memories",
    "procedures": "procedures",
    "chat": "chat",
    "call": "calls only",
}
_ROLES = {
    "reader": "May use {}, and change nothing.",
    "member": "May use {}, to read and to write.",
    "admin": "May use and manage {}. Reads the audit trail, and can erase persons.",
}
_ACTIONS = {"read": "reading", "write": "writing"}


def in_words(rights: Rights) -> Iterator[str]:
    verbs = [VERBS[verb] for verb in DEFAULT_VERBS if verb in rights.verbs]
    may_call = "call" in rights.verbs
    has_routes = bool(verbs) or rights.role == "admin"
    kinds = {(rule["effect"], rule["resource"]) for rule in rights.policy}
    if has_routes or not may_call:
        yield _ROLES[rights.role].format(", ".join(verbs) or "nothing")
    if may_call:
        what = "tools" if ("allow", "tool") in kinds else "functions"
        which = " that change nothing" if rights.role == "reader" else ", also those that write"
        yield f"May call {what}{which}."
    if subject := rights.subject:
        memories = "its own memories" if rights.reads == "own" else "the whole workspace's memories"
        yield f"Acts as the {subject['type']} {subject['id']}, and reads {memories}."
    for effect, sentence in (("allow", "Only these {}s: {}."), ("deny", "Not these {}s: {}.")):
        for resource in ("tool", "datastore", "record"):
            rules = [r for r in rights.policy if (r["effect"], r["resource"]) == (effect, resource)]
            patterns = ", ".join(map(_pattern, rules))
            if rules and has_routes and (effect, resource) == ("allow", "tool"):
                yield f"Its tools are {patterns}."
            elif rules:
                yield sentence.format(resource, patterns)
    if has_routes and any(resource == "tool" for _, resource in kinds):
        yield "Rules on tools do not limit its other rights."


def _pattern(rule: Rule) -> str:
    actions = set(rule.get("actions", _ACTIONS))
    return rule["pattern"] + (f" (for {_ACTIONS[actions.pop()]})" if len(actions) == 1 else "")


@dataclass(frozen=True)
class Catalog:
    """What a workspace has for rules to name."""

    tools: Sequence[str]
    datastores: Sequence[str]

    def warnings(self, policy: Sequence[Rule]) -> list[str]:
        return [self._warning(rule) for rule in policy if not self._applies(rule)]

    def _applies(self, rule: Rule) -> bool:
        pattern = rule["pattern"]
        if rule["resource"] == "record":
            return any(_reaches_into(pattern, name) for name in self.datastores)
        names = self.tools if rule["resource"] == "tool" else self.datastores
        return any(matches(pattern, name) for name in names)

    def _warning(self, rule: Rule) -> str:
        pattern, resource = rule["pattern"], rule["resource"]
        warning = f"The rule to {rule['effect']} “{pattern}” matches no {resource}."
        if resource == "record":
            return f"{warning} A record is named by its datastore, a slash and its key."
        if resource == "tool" and self._applies({**rule, "pattern": TOOL_PREFIX + pattern}):
            return f"{warning} Did you mean “{TOOL_PREFIX}{pattern}”?"
        return warning


def _reaches_into(pattern: str, datastore: str) -> bool:
    """Whether a record of the datastore could match. A key can be any text."""
    start, star, _ = pattern.partition("*")
    return start.startswith(f"{datastore}/") or (bool(star) and datastore.startswith(start))
