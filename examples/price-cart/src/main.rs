//! Stands between the record routes and the carts: whatever prices a writer sends, the cart is
//! stored with those of the datastore `products`.

use serde_json::{json, Value};
use std::error::Error;
use std::io;

fn main() -> Result<(), Box<dyn Error>> {
    let input: Value = serde_json::from_reader(io::stdin().lock())?;
    let verdict = match input["arguments"]["data"]["lines"].as_array() {
        None => json!({}), // A delete passes as it is.
        Some(lines) => match price(lines, &input["reads"]["products"]) {
            Ok(priced) => json!({"data": {"lines": priced}}),
            Err(reason) => json!({ "refuse": reason }),
        },
    };
    println!("{}", json!({ "result": verdict }));
    Ok(())
}

/// `products` has one item for each line, null where there is no such product.
fn price(lines: &[Value], products: &Value) -> Result<Vec<Value>, String> {
    let mut priced = Vec::new();
    for (place, line) in lines.iter().enumerate() {
        let cents = products[place]["data"]["price_cents"]
            .as_u64()
            .ok_or_else(|| format!("There is no product {}.", line["sku"]))?;
        priced.push(json!({"sku": line["sku"], "quantity": line["quantity"], "price_cents": cents}));
    }
    Ok(priced)
}
