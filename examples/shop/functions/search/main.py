def run(call):
    found = call.reads["found"]
    products = [
        {"sku": product["key"], **product["data"], "left": stock["data"]["left"] if stock else 0}
        for product, stock in zip(found["records"], call.reads["stock"], strict=True)
    ]
    return {"products": products, "more": found["next_cursor"]}
