"""Mistakes in source that would give a wrong result, and so fail the call."""

import pytest

from tests.support.source_programs import BUDGET, in_sandbox, input_for
from tests.support.sources import caller_of, choosing, result_of


async def outcomes(shop, language, cases, top=""):
    await shop.datastores.create("d")
    call = await caller_of(shop, choosing(language, cases, top), writes=["d"])
    return {case: await call(case=case) for case in cases}


CHECK = """
    async function check() { throw new RangeError("hidden"); }
    async function later() { await 1; await 2; return check(); }
"""


async def test_a_rejection_that_nobody_handles_fails_the_call(local_shop):
    mistakes = [
        *("check()", "later()", "[1, 2].forEach(check)", "queueMicrotask(check)"),
        *("check().then(() => 1)", "check().finally(() => 1)", "check().catch(check)"),
        *("Promise.all([1, later()])", "Promise.reject(new RangeError())"),
        "queueMicrotask(() => { throw new RangeError(); })",
        "(async function* () { await check(); })().next()",
        "check(); await check().catch(() => 1)",
        "check(); await new Promise(() => 1)",
    ]
    cases = [f"call.put('d', 'debit', {{}}); {mistake}; return {{}}" for mistake in mistakes]
    for case, call in (await outcomes(local_shop, "javascript", cases, CHECK)).items():
        assert call.error_code == "executor_failed", case
        assert "RangeError in main.js, line" in call.text and "nothing handled" in call.text
        assert "hidden" not in call.text
    assert (await local_shop.records.list("d")).data == []


async def test_a_rejection_that_is_handled_in_the_end_does_not(local_shop):
    handled = [
        *("try { await check(); } catch {}", "later().catch(() => 1)"),
        *("await Promise.allSettled([check(), later()])", "await Promise.any([check(), 1])"),
        "const early = check(); await 1; await early.catch(() => 1); early.catch(() => 2)",
        "await Promise.all([check(), later()]).catch(() => 1)",
        "await Promise.race([1, later()])",
        "for (let n = 0; n < 2000; n++) await check().catch(() => 1)",
        "try { for await (const _ of [check()]); } catch {}",
        "try { for await (const _ of (async function* () { await check(); })()); } catch {}",
        "await Array.fromAsync([check()]).catch(() => 1)",
        "await import('./absent.js').catch(() => 1)",
        "await import('./throws.js').catch(() => 1)",
        "await import('./imports.js').catch(() => 1)",
        "await import('./awaits.js').catch(() => 1)",
    ]
    cases = [f"{case}; return {{}}" for case in handled]
    source = choosing("javascript", cases, CHECK)
    source["files"] |= {
        "throws.js": "throw new Error();",
        "imports.js": "import './throws.js';",
        "awaits.js": "await 1; throw new Error();",
    }
    call = await caller_of(local_shop, source)
    assert {case: (await call(case=case)).text for case in cases} == dict.fromkeys(cases, "{}")


async def test_a_rejection_of_the_top_level_fails_each_call_that_leaves_it(local_shop):
    cases = "return {}", "await ready.catch(() => 1); return {}", "return { again: true }"
    calls = await outcomes(local_shop, "javascript", cases, f"{CHECK}    const ready = check();")
    codes = [call.error_code for call in calls.values()]
    assert codes == ["executor_failed", None, "executor_failed"]


EMPTY_CONDITIONS = {
    "javascript": [
        *(
            f"call.{write}, {{ {option}: {nothing} }})"
            for write in ("put('d', 'k', {}", "delete('d', 'k'")
            for option in ("if_match", "if_absent", "ifMatch")
            for nothing in ("undefined", "null")
        ),
        "call.schedule('d', 'k', 'f', {}, { after_ms: 0, afterMs: undefined })",
        "call.operations.push({ op: 'delete', datastore: 'd', key: 'k', if_match: undefined })",
        "call.operations = [{ op: 'delete', datastore: 'd', key: 'k', if_match: undefined }]",
        "call.delete('d', 'k'); call.operations[0].if_match = undefined",
    ],
    "python": [
        "call.put('d', 'k', {}, if_match=None)",
        "call.put('d', 'k', {}, if_absent=None)",
        "call.delete('d', 'k', if_match=None)",
        "call.operations += [dict(op='delete', datastore='d', key='k', if_match=None)]",
        "call.operations = [dict(op='delete', datastore='d', key='k', if_match=None)]",
        "call.delete('d', 'k'); call.operations[0]['if_match'] = None",
    ],
}


@pytest.mark.parametrize("language", EMPTY_CONDITIONS)
async def test_a_condition_without_a_value_is_an_error(local_shop, language):
    cases = [f"{case}; return {{}}" for case in EMPTY_CONDITIONS[language]]
    for case, call in (await outcomes(local_shop, language, cases)).items():
        assert call.error_code == "executor_failed" and "if_match no value" in call.text, case


async def test_no_other_slip_drops_a_condition_or_a_time(local_shop):
    slips = [
        "call.put('d', 'k', {}, { ifMatch: 'stale' })",
        "call.put('d', 'k', {}, Promise.resolve({ if_match: 'stale' }))",
        "call.put('d', 'k', {}, new Map([['if_match', 'stale']]))",
        "call.schedule('d', 'k', 'f', {}, { after_ms: undefined })",
        "call.schedule('d', 'k', 'f', {}, { at: null })",
    ]
    calls = await outcomes(local_shop, "javascript", [f"{slip}; return {{}}" for slip in slips])
    assert {call.error_code for call in calls.values()} == {"executor_failed"}
    assert (await local_shop.records.list("d")).data == []


async def test_a_decimal_that_is_no_number_is_refused(local_shop):
    values = [f"Decimal('{text}')" for text in ("NaN", "sNaN", "Infinity", "-Infinity")]
    cases = [f"call.put('d', 'k', {{'total': {value}}}); return {{}}" for value in values]
    cases += [f"return {{'totals': [{value}]}}" for value in values]
    calls = await outcomes(local_shop, "python", cases, "from decimal import Decimal")
    for call in calls.values():
        assert call.error_code == "invalid_output" and "Decimal that is NaN" in call.text


EVENING = "const evening = new Date(Date.UTC(2027, 0, 5, 20, 4, 9));"
# As Node.js gives them, for en-US in UTC.
IN_ENGLISH = {
    "evening.toLocaleDateString()": "1/5/2027",
    "evening.toLocaleTimeString('en-US', { timeZone: 'UTC' })": "8:04:09 PM",
    "new Date(0).toLocaleString(['en'], {})": "1/1/1970, 12:00:00 AM",
    "[1234567.891, -0.0004, 1.0005, 999.9996, 100, 1e21].map((n) => n.toLocaleString())": [
        *("1,234,567.891", "-0", "1.001", "1,000", "100", "1,000,000,000,000,000,000,000"),
    ],
    "[-123456n, null, 1000].toLocaleString()": "-123,456,,1,000",
    "'Zoe b B _ 9 10 émile Eve emile a'.split(' ').sort((a, b) => a.localeCompare(b)).join(' ')": (
        "_ 10 9 a b B emile émile Eve Zoe"
    ),
    "['Bjørn'.localeCompare('Ann'), 'Bjørn'.localeCompare('Bjørn')]": [1, 0],
    "'Straße'.toLocaleUpperCase('de')": "STRASSE",
}
NEED_INTL = [
    "evening.toLocaleDateString('en-GB', { timeZone: 'Asia/Tokyo' })",
    "evening.toLocaleDateString('en-GB')",
    "evening.toLocaleTimeString('en-US', { timeZone: 'Asia/Tokyo' })",
    "evening.toLocaleString(undefined, { month: 'long' })",
    "(1234.5).toLocaleString('en-US', { style: 'currency', currency: 'USD' })",
    *("(1234.5).toLocaleString('de')", "(1234n).toLocaleString('de')"),
    *("[1234.5].toLocaleString('de')", "new Int32Array([1234]).toLocaleString('de')"),
    *("'ä'.localeCompare('z', 'sv')", "'ø'.localeCompare('z')", "'I'.toLocaleLowerCase('tr')"),
    "'10'.localeCompare('9', undefined, { numeric: true })",
    "new Intl.NumberFormat().format(1)",
]


async def test_a_locale_gives_the_right_answer_or_says_what_is_missing(local_shop):
    cases = {value: f"return {{ v: {value} }}" for value in (*IN_ENGLISH, *NEED_INTL)}
    calls = await outcomes(local_shop, "javascript", list(cases.values()), EVENING)
    assert {value: result_of(calls[cases[value]])["v"] for value in IN_ENGLISH} == IN_ENGLISH
    for value in NEED_INTL:
        call = calls[cases[value]]
        assert call.error_code == "executor_failed" and "has no Intl" in call.text, value


def test_the_logs_name_the_option_that_needs_intl():
    case = "new Date(0).toLocaleString('en-US', { timeZone: 'Asia/Tokyo' })"
    with in_sandbox(choosing("javascript", [case])) as program:
        assert b"the option timeZone" in program.run(input_for(case), BUDGET).stderr
