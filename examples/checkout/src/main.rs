//! Turns a cart into an order: takes the stock, numbers the order and empties the cart.
//!
//! There is no locking or retrying here. The module sees the records that `function.toml` declares
//! and says what should change; Greenroom commits that only if those records still stand.

use serde_json::{json, Value};
use std::io::{self, Read, Write};

fn main() -> io::Result<()> {
    let mut input = Vec::with_capacity(4096);
    io::stdin().read_to_end(&mut input)?;
    let input: Value = serde_json::from_slice(&input)?;

    // `function.toml` admits no such argument. The load test does, to get datastores of its own.
    let prefix = input["arguments"]["prefix"].as_str().unwrap_or("");

    let answer = match checkout(&input["reads"]["cart"], &input["reads"]["stock"], prefix) {
        Ok(order) => order,
        Err(refusal) => json!({ "result": refusal }),
    };

    // One write, because each one is a call out of the sandbox.
    let mut output = serde_json::to_vec(&answer)?;
    output.push(b'\n');
    io::stdout().write_all(&output)
}

/// A refusal is an ordinary result, which the model can explain to the buyer.
fn checkout(cart: &Value, stock: &Value, prefix: &str) -> Result<Value, Value> {
    let [orders, shelves, carts] = ["orders", "stock", "carts"].map(|name| prefix.to_owned() + name);
    let lines = match cart["data"]["lines"].as_array() {
        Some(lines) if !lines.is_empty() => lines,
        _ => return Err(json!({"placed": false, "reason": "no_cart"})),
    };
    let (items, total_cents) =
        add_up(lines).ok_or_else(|| json!({"placed": false, "reason": "invalid_cart"}))?;

    let ordered: Vec<Value> = items
        .iter()
        .map(|item| json!({"sku": item.sku, "quantity": item.quantity}))
        .collect();
    let mut operations = vec![
        json!({"op": "counter", "datastore": orders, "counter": "orders"}),
        json!({
            "op": "put",
            "datastore": orders,
            "key_from": {"operation": 0, "prefix": "O-"},
            "data": {"lines": ordered, "total_cents": total_cents},
            "if_absent": true,
        }),
    ];
    for item in &items {
        let rest = take(item, stock)
            .ok_or_else(|| json!({"placed": false, "reason": "sold_out", "sku": item.sku}))?;
        operations.push(json!({"op": "put", "datastore": shelves, "key": item.sku, "data": rest}));
    }
    operations.push(json!({"op": "delete", "datastore": carts, "key": cart["key"]}));

    Ok(json!({"result": {"placed": true, "total_cents": total_cents}, "operations": operations}))
}

struct Item<'a> {
    sku: &'a str,
    quantity: u64,
}

/// One item per SKU, since a batch may touch a key only once, and the price of them all.
/// `None` if a line is malformed, a quantity is not positive or a sum overflows.
fn add_up(lines: &[Value]) -> Option<(Vec<Item<'_>>, u64)> {
    let mut items: Vec<Item> = Vec::new();
    let mut total_cents: u64 = 0;
    for line in lines {
        let sku = line["sku"].as_str()?;
        let quantity = line["quantity"].as_u64().filter(|&quantity| quantity > 0)?;
        let cents = line["price_cents"].as_u64()?.checked_mul(quantity)?;
        total_cents = total_cents.checked_add(cents)?;
        match items.iter_mut().find(|item| item.sku == sku) {
            Some(item) => item.quantity = item.quantity.checked_add(quantity)?,
            None => items.push(Item { sku, quantity }),
        }
    }
    Some((items, total_cents))
}

/// The item's stock record after the sale, or `None` if there is too little.
fn take(item: &Item, stock: &Value) -> Option<Value> {
    let records = stock.as_array()?;
    let record = records.iter().find(|record| record["key"] == item.sku)?;
    let mut data = record["data"].clone();
    data["left"] = data["left"].as_u64()?.checked_sub(item.quantity)?.into();
    Some(data)
}
