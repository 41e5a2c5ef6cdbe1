"""What `greenroom load` replaces: a script that sends a CSV file in batches of 200 puts."""

import csv
import os
import sys
from itertools import islice
from pathlib import Path

import httpx


def put(row):
    row |= {"price": float(row["price"]), "left": int(row["left"])}
    row["active"] = row["active"] == "true"
    return {"op": "put", "datastore": "products", "key": row["sku"], "data": row}


headers = {"authorization": f"Bearer {os.environ['GREENROOM_KEY']}"}
with (
    httpx.Client(base_url=os.environ["GREENROOM_URL"], headers=headers, timeout=60) as api,
    Path(sys.argv[1]).open(newline="") as file,
):
    puts = map(put, csv.DictReader(file))
    while batch := list(islice(puts, 200)):
        api.post("/datastores/batch", json={"operations": batch}).raise_for_status()
