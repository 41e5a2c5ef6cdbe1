"""The app that both programs in this folder deploy and call."""

from dataclasses import dataclass

from greenroom.app import App, Refuse, Tx

app = App()


@dataclass
class Sale:
    buyer: str


sales = app.datastore("sales", Sale)


@app.mutation()
def buy(tx: Tx, seat: str, buyer: str) -> int:
    """Sell a seat, and give the ticket's number."""
    if tx.get(sales, seat):
        raise Refuse("taken", f"The seat {seat} is taken.")
    tx.put(sales, seat, Sale(buyer))
    return tx.next_number(sales)
