"""A visitor buys two mugs. Your Django or FastAPI views would make the same calls.

GREENROOM_KEY=... python visit.py
"""

import greenroom

with greenroom.connect() as shop:
    visitor = shop.for_person("visitor-1")  # Whoever your own login says that it is.
    [mug, *_] = visitor.call("function__search", {"words": "mug"}).result["products"]
    visitor.call("function__set-cart", {"sku": mug["sku"], "quantity": 2})
    placed = visitor.call("function__checkout").result
    print(placed)

    if "order" in placed:
        # When the payment provider says so. A visitor cannot make this call.
        print(shop.call("function__pay", {"order": placed["order"]}).result)
    print(visitor.call("function__my-orders").result)
