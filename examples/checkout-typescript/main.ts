// Turns a cart into an order: takes the stock, numbers the order and empties the cart.
//
// There is no locking or retrying here. The function sees the records that `function.toml` declares
// and says what should change; Greenroom commits that only if those records still stand.

type Count = number | bigint;

interface Line {
  sku: string;
  quantity: Count;
  price_cents: Count;
}

interface Reads {
  cart: StoredRecord | null;
  stock: (StoredRecord | null)[];
}

const TOO_MANY = 2n ** 64n;

/** A refusal is an ordinary result, which the model can explain to the buyer. */
export default function run(call: Call<{ cart: string }, Reads>) {
  const { cart } = call.reads;
  const lines: unknown = cart?.data.lines;
  if (!cart || !Array.isArray(lines) || !lines.length) return { placed: false, reason: "no_cart" };
  if (!lines.every(isLine)) return { placed: false, reason: "invalid_cart" };

  // One quantity for each SKU, since a call may write a key only once.
  const wanted = new Map<string, bigint>();
  let total_cents = 0n;
  for (const { sku, quantity, price_cents } of lines) {
    wanted.set(sku, (wanted.get(sku) ?? 0n) + BigInt(quantity));
    total_cents += BigInt(price_cents) * BigInt(quantity);
  }
  if (![total_cents, ...wanted.values()].every(isCount)) {
    return { placed: false, reason: "invalid_cart" };
  }

  // Before any write is added, since those are committed with a refusal too.
  const stock = new Map<string, object>();
  for (const [sku, quantity] of wanted) {
    const data = call.reads.stock.find((record) => record?.key === sku)?.data;
    if (!data || !isCount(data.left) || data.left < quantity) {
      return { placed: false, reason: "sold_out", sku };
    }
    stock.set(sku, { ...data, left: BigInt(data.left) - quantity });
  }

  const number = call.counter("orders", "orders");
  const ordered = [...wanted].map(([sku, quantity]) => ({ sku, quantity }));
  call.put("orders", `O-${number}`, { lines: ordered, total_cents }, { if_absent: true });
  for (const [sku, data] of stock) call.put("stock", sku, data);
  call.delete("carts", cart.key);
  return { placed: true, total_cents };
}

function isLine(line: any): line is Line {
  return (
    typeof line?.sku === "string" &&
    isCount(line.price_cents) &&
    isCount(line.quantity) &&
    line.quantity > 0
  );
}

/** A whole number that fits 64 bits, so that any program can read the order. */
function isCount(value: any): value is Count {
  return (typeof value === "bigint" || Number.isSafeInteger(value)) && value >= 0 && value < TOO_MANY;
}
