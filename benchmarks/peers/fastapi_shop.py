"""The checkout as a FastAPI handler on asyncpg, served by uvicorn on uvloop and httptools."""

import json
import os
from collections import Counter
from contextlib import asynccontextmanager

import asyncpg
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

# All the writes in one round trip, so that the locks are held as briefly as they can be.
PLACE_ORDER = """
WITH taken AS (
    UPDATE stock SET remaining = remaining - item.quantity
    FROM unnest($1::text[], $2::bigint[]) AS item(sku, quantity) WHERE stock.sku = item.sku
), numbered AS (
    UPDATE counters SET value = value + 1 WHERE name = 'orders' RETURNING value
), audited AS (
    INSERT INTO audit (event, cart) VALUES ('checkout', $3)
)
INSERT INTO orders SELECT value, $4, $5 FROM numbered RETURNING number
"""


async def skip_reset(connection):
    """The handler leaves no session state, so the pool's usual round trip would be wasted."""


@asynccontextmanager
async def lifespan(app):
    size = int(os.environ["SHOP_POOL"])
    async with asyncpg.create_pool(
        os.environ["SHOP_DATABASE"], min_size=size, max_size=size, reset=skip_reset
    ) as app.state.pool:
        yield


app = FastAPI(lifespan=lifespan)


class Checkout(BaseModel):
    cart: int


class Order(BaseModel):
    number: int
    total_cents: int


@app.post("/checkout")
async def checkout(request: Checkout) -> Order:
    async with app.state.pool.acquire() as connection, connection.transaction():
        cart = await connection.fetchval(
            "DELETE FROM carts WHERE id = $1 RETURNING lines", request.cart
        )
        if cart is None:
            raise HTTPException(404, "no such cart")
        wanted, total = Counter(), 0
        for line in json.loads(cart):
            wanted[line["sku"]] += line["quantity"]
            total += line["quantity"] * line["price_cents"]
        rows = await connection.fetch(
            "SELECT sku, remaining FROM stock WHERE sku = ANY($1) ORDER BY sku FOR UPDATE",
            list(wanted),
        )
        if not wanted <= Counter(dict(rows)):
            raise HTTPException(409, "sold out")
        number = await connection.fetchval(
            PLACE_ORDER, list(wanted), list(wanted.values()), request.cart, cart, total
        )
    return Order(number=number, total_cents=total)
