"""Short ways to register functions, and modules that return the operations given to them."""

import json

from tests.support import guests

MIB = 1024 * 1024
ANYTHING = {"description": "A tool.", "parameters": {"type": "object"}}


async def register(shop, name, module, **fields):
    return await shop.functions.create(name, module=module, **ANYTHING | fields)


async def add_version(shop, function, module, **fields):
    return await shop.functions.create_version(function.id, module=module, **ANYTHING | fields)


async def every_page(list_page, *arguments, **options):
    pages, cursor = [], None
    while not pages or cursor:
        page = await list_page(*arguments, cursor=cursor, **options)
        pages.append(page.data)
        cursor = page.next_cursor
    return pages


def read(alias, datastore, **expression):
    kind = "record" if "key" in expression else "records"
    return {"kind": kind, "as": alias, "datastore": datastore, **expression}


def saying(number):
    return guests.answering({"n": number})


def rewrapping(before, after, *, skip=0, trim=0):
    """Answers with its input between two texts, less `skip` bytes in front and `trim` behind."""
    start = guests.PAGE
    return guests.command(
        f"""(i32.store (i32.const 0) (i32.const {start}))
            (i32.store (i32.const 4) (i32.const {8 * guests.PAGE}))
            (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 12)))
            (call $write (i32.const 1) (i32.const 16) (i32.const {len(before)}))
            (call $write (i32.const 1) (i32.const {start + skip})
                (i32.sub (i32.load (i32.const 12)) (i32.const {skip + trim})))
            (call $write (i32.const 1) (i32.const 1024) (i32.const {len(after)}))""",
        imports=guests.wasi_import("fd_read", "i32 i32 i32 i32"),
        definitions=guests.data(16, before) + guests.data(1024, after),
        pages=9,
    )


def mirror(*operations):
    """Its result is its whole input."""
    return rewrapping(b'{"result":', f',"operations":{json.dumps(operations)}}}'.encode())


def relay():
    """Its output is its arguments. For versions without reads or context."""
    return rewrapping(b"", b"", skip=len('{"arguments":'), trim=1)


async def apply(shop, *operations, **options):
    return await shop.call("function__relay", {"result": {}, "operations": operations}, **options)
