"""Published libraries, installed by pip and npm and named in a manifest's `include`.

Each function must give what the same code gives outside the sandbox, on this Python or on Node.js.
"""

import json
import os
import subprocess
import sys

import pytest

from greenroom.testing import open_scratch
from tests.support.marks import long_run
from tests.support.sources import result_of

pytestmark = long_run

# What to install, what to include, and the function.
PYTHON = {
    "stockholm==0.5.7": (
        "stockholm",
        """
from stockholm import Money

def run(call):
    price = Money("19.99 EUR") * 3 / 7
    return {"price": f"{price:,.2f}", "sum": str(price + Money.from_sub_units(5, "EUR"))}
""",
    ),
    "python-dateutil==4.0.0": (
        "dateutil",
        """
from datetime import datetime
from dateutil import easter, parser, relativedelta, rrule

def run(call):
    start = parser.parse("31 January 2024 9:30 pm", default=datetime(2000, 1, 1))
    fridays = rrule.rrule(rrule.MONTHLY, start, count=3, byweekday=rrule.FR(-1))
    days = [start + relativedelta.relativedelta(months=1), easter.easter(2025), *fridays]
    return {"days": [str(day) for day in days]}
""",
    ),
    "isodate==0.7.2": (
        "isodate",
        """
import isodate

def run(call):
    return {"due": str(isodate.parse_date("2024-W05-3") + isodate.parse_duration("P1M2D"))}
""",
    ),
    "marshmallow==4.4.0": (
        "marshmallow",
        """
from marshmallow import Schema, fields, validate

class Order(Schema):
    email = fields.Email(required=True)
    quantity = fields.Integer(validate=validate.Range(1, 9))

def run(call):
    good = Order().load({"email": "a@example.com"})
    return {"good": good, "bad": Order().validate({"quantity": 0})}
""",
    ),
    "validators==0.36.0": (
        "validators",
        """
import validators

def run(call):
    ibans = "DE89370400440532013000", "DE89370400440532013001"
    verdicts = *map(validators.iban, ibans), validators.email("a@")
    return {"valid": [bool(verdict) for verdict in verdicts]}
""",
    ),
    "fastjsonschema==2.22.3": (
        "fastjsonschema",
        """
import fastjsonschema

check = fastjsonschema.compile({"properties": {"n": {"maximum": 9}, "unit": {"default": "kg"}}})

def run(call):
    try:
        check({"n": 10})
    except fastjsonschema.JsonSchemaException as error:
        return {"good": check({"n": 1}), "bad": error.message}
""",
    ),
}
# The same, with the library's name in Node.js and then in the sandbox.
JAVASCRIPT = {
    "decimal.js@10.6.0": (
        "decimal.js/decimal.mjs",
        "decimal.js",
        "./decimal.mjs",
        """
import Decimal from "LIBRARY";
export default () => ({ sum: new Decimal("0.1").plus("0.2"), root: Decimal.sqrt(2).toFixed(18) });
""",
    ),
    "currency.js@2.0.4": (
        "currency.js/dist/currency.es.js",
        "currency.js",
        "./currency.es.js",
        """
import currency from "LIBRARY";
export default () => ({ parts: currency("$1,000.00").distribute(3).map((part) => part.format()) });
""",
    ),
    "dayjs@1.11.23": (
        "dayjs/esm",
        "dayjs",
        "./esm",
        """
import dayjs from "LIBRARY";
export default () => ({ due: dayjs("2024-01-31").add(1, "month").format("dddd D MMMM YYYY") });
""",
    ),
    "valibot@1.6.0": (
        "valibot/dist/index.mjs",
        "valibot",
        "./index.mjs",
        """
import * as v from "LIBRARY";
const Order = v.object({ email: v.pipe(v.string(), v.email()), n: v.string() });
export default () => ({ issues: v.flatten(v.safeParse(Order, { email: "a@", n: 0 }).issues) });
""",
    ),
    "zod@4.6.7": (
        "zod/v3",
        "zod/v3",
        "./v3",
        """
import { z } from "LIBRARY";
const Order = z.object({ email: z.string().email(), n: z.number().int().min(1) });
export default () => ({ issues: Order.safeParse({ email: "a@", n: 0 }).error.flatten() });
""",
    ),
}


def output_of(*command, **settings):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **settings).stdout


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *PYTHON)
    return folder


@pytest.fixture(scope="module")
def node_modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    output_of("npm", "install", "--ignore-scripts", "--prefix", folder, *JAVASCRIPT)
    return folder / "node_modules"


async def result_in_sandbox(entry, code, library):
    entry.write_text(code)
    manifest = {"name": "f", "description": "-", "parameters": {"type": "object"}}
    manifest |= {"source": entry.name, "include": [str(library)]}
    if library.name == "dateutil":  # Its parser asks for the year as it loads.
        manifest["wasi"] = "frozen"
    entry.with_name("function.json").write_text(json.dumps(manifest))
    async with open_scratch(entry.with_name("function.json")) as scratch:
        return result_of(await scratch.admin.call("function__f"))


@pytest.mark.parametrize("library", PYTHON)
async def test_a_python_library(library, site_packages, tmp_path):
    folder, code = PYTHON[library]
    outside = f"{code}\nimport json\nprint(json.dumps(run(None)))"
    expected = output_of(sys.executable, "-S", "-c", outside, cwd=site_packages)
    found = await result_in_sandbox(tmp_path / "main.py", code, site_packages / folder)
    assert found == json.loads(expected)


@pytest.mark.parametrize("entry", ["main.js", "main.ts"])
@pytest.mark.parametrize("library", JAVASCRIPT)
async def test_a_javascript_library(library, entry, node_modules, tmp_path):
    path, in_node, in_function, code = JAVASCRIPT[library]
    outside = code.replace("LIBRARY", in_node).replace("export default", "const run =")
    node = "node", "--input-type=module", "--eval", f"{outside}console.log(JSON.stringify(run()))"
    expected = output_of(*node, cwd=node_modules.parent, env=os.environ | {"TZ": "UTC"})
    code = code.replace("LIBRARY", in_function)
    assert await result_in_sandbox(tmp_path / entry, code, node_modules / path) == json.loads(
        expected
    )
