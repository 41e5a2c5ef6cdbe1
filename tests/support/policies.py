"""Rules for the policy of a key, and admin keys that lack some of their rights."""

from functools import partial

from tests.support.refusals import refused


def rule(effect, resource, pattern, *actions):
    limited = {"actions": list(actions)} if actions else {}
    return {"effect": effect, "resource": resource, "pattern": pattern} | limited


def put(datastore, key, **more):
    return {"op": "put", "datastore": datastore, "key": key, "data": {"by": "caller"}} | more


ELSEWHERE = [rule("deny", "tool", "function__other")]
LESSER_ADMINS = [{"policy": ELSEWHERE}, {"verbs": ["tooling"]}, {"verbs": ["tooling", "call"]}]

unknown = partial(refused, "validation_error", saying="There is no tool")
