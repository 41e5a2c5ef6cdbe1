SHOWN = ("state", "lines", "total_cents")


def run(call):
    return {
        "orders": [
            {"order": order["key"]} | {name: order["data"][name] for name in SHOWN}
            for order in call.reads["mine"]["records"]
        ]
    }
