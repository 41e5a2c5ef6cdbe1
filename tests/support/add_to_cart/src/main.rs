//! Puts a product in the cart of whoever is talking.
//!
//! The model chooses only what and how many. Whose cart it is comes from `context`, and the price
//! from the datastore `products`, so neither can be talked into being something else.

use serde_json::{json, Value};
use std::io::{self, Read, Write};

const MOST_LINES: usize = 100; // As many as the checkout can read the stock of.

fn main() -> io::Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let answer = add(&serde_json::from_slice(&input)?)
        .unwrap_or_else(|reason| json!({"result": {"added": false, "reason": reason}}));
    io::stdout().write_all(format!("{answer}\n").as_bytes())
}

fn add(input: &Value) -> Result<Value, &'static str> {
    let (product, cart) = (&input["reads"]["product"], &input["reads"]["cart"]);
    let owner = input["context"]["subject"].as_str().ok_or("nobody_signed_in")?;
    let price_cents = product["data"]["price_cents"].as_u64().ok_or("unknown_product")?;

    let mut lines = cart["data"]["lines"].as_array().cloned().unwrap_or_default();
    if lines.len() >= MOST_LINES {
        return Err("cart_full");
    }
    let quantity = &input["arguments"]["quantity"];
    lines.push(json!({"sku": product["key"], "quantity": quantity, "price_cents": price_cents}));

    Ok(json!({
        "result": {"added": true, "lines": lines},
        "operations": [{"op": "put", "datastore": "carts", "key": owner, "data": {"lines": lines}}],
    }))
}
