//! Reads {"arguments", "reads"} from standard input, and writes {"result", "operations"}.
//!
//! `eprintln!` shows in `greenroom dev`. Use `BTreeMap`: `HashMap` asks for random bytes.

use serde_json::{json, Value};
use std::error::Error;
use std::io;

fn main() -> Result<(), Box<dyn Error>> {
    let input: Value = serde_json::from_reader(io::stdin().lock())?;
    let answer = order(&input["arguments"], &input["reads"]).ok_or("the input is incomplete")?;
    println!("{answer}");
    Ok(())
}

fn order(arguments: &Value, reads: &Value) -> Option<Value> {
    let (sku, quantity) = (arguments["sku"].as_str()?, arguments["quantity"].as_i64()?);
    if reads["product"].is_null() {
        return Some(json!({"result": {"placed": false, "reason": "no_such_product"}}));
    }
    let left = reads["stock"]["data"]["left"].as_i64().unwrap_or(0) - quantity;
    if left < 0 {
        return Some(json!({"result": {"placed": false, "reason": "sold_out"}}));
    }

    let order = format!("O-{}", reads["number"]["next"].as_i64()?);
    let total_cents = reads["product"]["data"]["price_cents"].as_i64()? * quantity;
    let data = json!({"sku": sku, "quantity": quantity, "total_cents": total_cents});
    eprintln!("{sku}: {left} left");
    Some(json!({
        "result": {"placed": true, "order": order, "total_cents": total_cents},
        "operations": [
            {"op": "counter", "datastore": "orders", "counter": "orders"},
            {"op": "put", "datastore": "stock", "key": sku, "data": {"left": left}},
            {"op": "put", "datastore": "orders", "key": order, "data": data},
        ],
    }))
}
