// Reads {"arguments", "reads"} from standard input, and writes {"result", "operations"}.
// `process.stderr.write` shows in `greenroom dev`. All of `console` writes to standard output.

import { JSON } from "json-as";
import { readInput } from "./input";

@json
class Arguments {
  quantity: i64 = 0;
  sku: string = "";
}

// What the function needs of a product or of its stock.
@json
class Data {
  left: i64 = 0;
  price_cents: i64 = 0;
}

@json
class Stored {
  data: Data = new Data();
}

@json
class Counter {
  next: i64 = 0;
}

@json
class Reads {
  number: Counter = new Counter();
  product: Stored | null = null;
  stock: Stored | null = null;
}

@json
class Input {
  arguments: Arguments = new Arguments();
  reads: Reads = new Reads();
}

function refuse(reason: string): string {
  return `{"result": {"placed": false, "reason": "${reason}"}}`;
}

function order(given: Arguments, reads: Reads): string {
  const product = reads.product;
  const stock = reads.stock;
  if (!product) return refuse("no_such_product");
  const left = (stock ? stock.data.left : 0) - given.quantity;
  if (left < 0) return refuse("sold_out");

  const sku = JSON.stringify(given.sku);
  const key = `"O-${reads.number.next}"`;
  const total = product.data.price_cents * given.quantity;
  const data = `{"sku": ${sku}, "quantity": ${given.quantity}, "total_cents": ${total}}`;
  process.stderr.write(`${given.sku}: ${left} left\n`);
  return `{
    "result": {"placed": true, "order": ${key}, "total_cents": ${total}},
    "operations": [
      {"op": "counter", "datastore": "orders", "counter": "orders"},
      {"op": "put", "datastore": "stock", "key": ${sku}, "data": {"left": ${left}}},
      {"op": "put", "datastore": "orders", "key": ${key}, "data": ${data}}
    ]
  }`;
}

const input = JSON.parse<Input>(readInput());
console.log(order(input.arguments, input.reads));
