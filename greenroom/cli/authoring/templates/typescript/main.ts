interface Order {
  lines: { unit_cents: number; quantity: number }[];
  discount_percent?: number;
}

/** Returns the result. What you give `console.log` shows in `greenroom run`. */
export default function run(call: Call<Order>) {
  const { lines, discount_percent = 0 } = call.arguments;
  // A BigInt stays exact however large the order is, and leaves as an integer.
  let subtotal = 0n;
  for (const line of lines) subtotal += BigInt(line.unit_cents) * BigInt(line.quantity);
  const discount = (subtotal * BigInt(discount_percent) + 50n) / 100n; // Half a cent rounds up.
  return { discount_cents: discount, total_cents: subtotal - discount };
}
