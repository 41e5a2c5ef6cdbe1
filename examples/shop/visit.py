"""A visitor buys two mugs. Your Django or FastAPI views would make the same calls.

python visit.py
"""

from app import checkout, my_orders, pay, search, set_cart

import greenroom
from greenroom.app import Refuse

with greenroom.connect() as shop:
    visitor = shop.for_person("visitor-1")  # Whoever your own login says that it is.
    mug = visitor.run(search.bind("mug")).products[0]
    visitor.run(set_cart.bind(mug.sku, quantity=2))
    try:
        placed = visitor.run(checkout.bind())
    except Refuse as refusal:
        print(refusal.message)
    else:
        # When the payment provider says so. A visitor cannot make this call.
        shop.run(pay.bind(placed.key))

    for order in visitor.run(my_orders.bind()):
        print(f"{order.key}: {order.total:.2f} euros, {order.state}")
