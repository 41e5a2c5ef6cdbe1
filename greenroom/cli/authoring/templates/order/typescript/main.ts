interface Reads {
  product: StoredRecord<{ price_cents: number }> | null;
  stock: StoredRecord<{ left: number }> | null;
}

/** Returns the result. What you give `console.log` shows in `greenroom dev`. */
export default function run(call: Call<{ sku: string; quantity: number }, Reads>) {
  const { sku, quantity } = call.arguments;
  const { product, stock } = call.reads;
  if (!product) return { placed: false, reason: "no_such_product" };
  const left = (stock?.data.left ?? 0) - quantity;
  if (left < 0) return { placed: false, reason: "sold_out" };

  const order = `O-${call.counter("orders", "orders")}`;
  const total_cents = product.data.price_cents * quantity;
  call.put("stock", sku, { left });
  call.put("orders", order, { sku, quantity, total_cents });
  console.log(`${sku}: ${left} left`);
  return { placed: true, order, total_cents };
}
