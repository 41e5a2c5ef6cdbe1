"""All kinds of row, in the order in which a commit writes them and an export lists them."""

from greenroom.storage.rows import (
    answers,
    approvals,
    audit,
    backlogs,
    counters,
    definitions,
    erasures,
    events,
    history,
    index_entries,
    journal,
    records,
    revisions,
    schedules,
    watched_writes,
)

KINDS = (
    records.KIND,  # First, since PostgreSQL takes the types of a load's columns from it.
    revisions.KIND,
    definitions.KIND,
    erasures.KIND,
    history.KIND,
    index_entries.KIND,
    counters.KIND,
    schedules.KIND,
    backlogs.KIND,
    events.KIND,
    watched_writes.KIND,
    answers.KIND,
    journal.KIND,
    approvals.KIND,  # After the answers, which it may replace.
    *audit.KINDS,
)
READINGS = {kind.type: kind.reading for kind in KINDS if kind.reading}
