"""A person's tokens, and their erasure."""

from greenroom.actors.handle.access.subjects import Subjects
from greenroom.http.route import Endpoint, Route

SUBJECT_ROUTES: list[Endpoint] = [
    Route("POST", "/subject-tokens", Subjects.create_token, status=201, repeatable=True),
    Route("DELETE", "/subjects/{id*}", Subjects.erase),
]
