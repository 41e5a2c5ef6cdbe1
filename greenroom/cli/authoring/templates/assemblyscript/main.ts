// Reads {"arguments": ...} from standard input, and writes one JSON object to standard output.
// `process.stderr.write` shows in `greenroom run`. All of `console` writes to standard output.

import { JSON } from "json-as";
import { readInput } from "./input";

@json
class Line {
  unit_cents: i64 = 0;
  quantity: i64 = 0;
}

@json
class Order {
  discount_percent: i64 = 0;
  lines: Line[] = [];
}

@json
class Input {
  arguments: Order = new Order();
}

@json
class Answer {
  discount_cents: i64 = 0;
  total_cents: i64 = 0;
}

function price(order: Order): Answer {
  let subtotal: i64 = 0;
  for (let index = 0; index < order.lines.length; index++) {
    subtotal += order.lines[index].unit_cents * order.lines[index].quantity;
  }
  const discount = (subtotal * order.discount_percent + 50) / 100; // Half a cent rounds up.
  return { discount_cents: discount, total_cents: subtotal - discount };
}

console.log(JSON.stringify(price(JSON.parse<Input>(readInput()).arguments)));
