"""Changes QuickJS's module so that it tells the host which promises are rejected and not handled.

No script can see the promise of an async function that nobody awaits. QuickJS has a hook for this,
but the module exports no way to set it. So the code that would call the hook is rewritten to call
the import `host_call` without a name, as `host_call(0, is_handled, promise, 0, 0)`.
`pyproject.toml` admits one release of the package, and the build fails on any other code.
"""

from greenroom.sandbox import binary

# These two are `if (ctx->rt->tracker) tracker(ctx, promise, reason, is_handled, rt->opaque)`, with
# the promise in local 1. One is in `fulfill_or_reject_promise`. The other is in
# `perform_promise_then`, for a rejected promise that gets its first handler.
_ON_REJECTION = bytes.fromhex(
    "2000 280210 2205 2802b401 2207 45 0d00 2000 2001 2002 4100 2005 2802b801 2007 11a58080800000"
)
_ON_HANDLER = bytes.fromhex(
    "2000 280210 2207 2802b401 2203 45 0d00 2000 2001 2006 290318 4101 2007 2802b801 2003"
    "11a58080800000"
)
# In `js_execute_sync_module`, this is `*error = JS_PromiseResult(ctx, promise)`, with the promise
# in local 4. It passes a module's exception on to the importer, and QuickJS calls no hook for that.
_ON_FAILED_IMPORT = bytes.fromhex("2002 2001 2004 108088808000 370300")


def with_rejections_reported(module: bytes) -> bytes:
    for old, new in (
        (_ON_REJECTION, _report(1, is_handled=False)),
        (_ON_HANDLER, _report(1, is_handled=True)),
        (_ON_FAILED_IMPORT, _report(4, is_handled=True) + _ON_FAILED_IMPORT),
    ):
        if module.count(old) != 1:
            raise ValueError("QuickJS's code for promises is not the one that is known.")
        module = binary.with_code_replaced(module, old, new)
    return module


def _report(local: int, *, is_handled: bool) -> bytes:
    """`i32.const 0; i32.const is_handled; local.get; i32.wrap_i64; i32.const 0; i32.const 0;
    call host_call; drop`."""
    return bytes.fromhex(f"4100 41{is_handled:02x} 20{local:02x} a7 4100 4100 1003 1a")
