"""Reading a file's text as `greenroom load` would."""

import io

import pytest

from greenroom.loading import FaultyFile, ReadOptions, check_stream
from greenroom.runtime.transactions.datastores import Datastore

PRODUCT = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "sku": {"type": "string"},
        "name": {"type": "string"},
        "unit_price": {"type": "number"},
        "left": {"type": "integer", "minimum": 0},
        "active": {"type": "boolean"},
        "added": {"type": "string", "format": "date"},
    },
}


def datastore(schema=PRODUCT, write_function=None, **fields):
    return Datastore("products", None, schema, write_function, False, 0, 0, **fields)


def read(content, schema=PRODUCT, *, name="products", into=None, **options):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    settings = ReadOptions(**{"key": "sku"} | options)
    with check_stream(stream, name, into or datastore(schema), settings) as records:
        found = dict(records)
        assert len(found) == len(records)
        return found


def faults(*given, **options):
    with pytest.raises(FaultyFile) as refusal:
        read(*given, **options)
    return [str(fault) for fault in refusal.value.faults]


def fault(*given, **options):
    (only,) = faults(*given, **options)
    return only
