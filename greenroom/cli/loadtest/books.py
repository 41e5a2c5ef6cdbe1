"""Reading a race's data back, and holding it against what the buyers were told."""

from collections import Counter
from collections.abc import Sequence

from greenroom.cli.loadtest.race import Attempt, Race
from greenroom.cli.loadtest.shops import Shop


async def check_books(shop: Shop, race: Race, attempts: Sequence[Attempt]) -> dict[str, bool]:
    """Each rule, in words, and whether it holds."""
    left = {sku: data["left"] async for sku, data in shop.records(race.prefix + "stock")}
    kept = {cart async for cart, _ in shop.records(race.prefix + "carts")}
    orders: set[str] = set()
    sold: Counter[str] = Counter()
    async for number, order in shop.records(race.prefix + "orders"):
        orders.add(number)
        for line in order["lines"]:
            sold[line["sku"]] += line["quantity"]

    promised = [attempt.order for attempt in attempts if attempt.order]
    # A buyer whose answer was lost has an order exactly if their cart is gone.
    ordered_carts = {
        cart
        for attempt in attempts
        for cart in [race.cart(attempt.buyer)]
        if attempt.order or (attempt.outcome == "outcome_unknown" and cart not in kept)
    }
    all_carts = {race.cart(buyer) for buyer in range(race.checkouts)}
    turned_away = {race.sku(attempt.buyer) for attempt in attempts if attempt.outcome == "sold_out"}
    return {
        "Stock never went negative": all(count >= 0 for count in left.values()),
        "Sold plus left equals the start": all(
            sku in left and sold[sku] + left[sku] == race.stock
            for sku in map(race.sku, range(race.skus))
        ),
        "Order numbers run from 1 without a gap": (
            orders == {f"O-{number + 1}" for number in range(len(orders))}
        ),
        "There is one order for each success": (
            len(set(promised)) == len(promised)
            and orders.issuperset(promised)
            and len(orders) == len(ordered_carts)
        ),
        "Each cart was either ordered or kept": kept == all_carts - ordered_carts,
        "Nobody was turned away while stock was left": not any(map(left.get, turned_away)),
    }
