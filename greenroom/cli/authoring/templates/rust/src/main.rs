//! Reads {"arguments": ...} from standard input, and writes one JSON object to standard output.
//!
//! `eprintln!` shows in `greenroom run`. Use `BTreeMap`: `HashMap` asks for random bytes.

use serde_json::{json, Value};
use std::error::Error;
use std::io;

fn main() -> Result<(), Box<dyn Error>> {
    let input: Value = serde_json::from_reader(io::stdin().lock())?;
    let arguments = &input["arguments"];

    let mut subtotal = 0;
    for line in arguments["lines"].as_array().ok_or("lines is missing")? {
        let unit_cents = line["unit_cents"].as_i64().ok_or("unit_cents is missing")?;
        subtotal += unit_cents * line["quantity"].as_i64().ok_or("quantity is missing")?;
    }
    let percent = arguments["discount_percent"].as_i64().unwrap_or(0);
    let discount = (subtotal * percent + 50) / 100; // Half a cent rounds up.

    let answer = json!({"discount_cents": discount, "total_cents": subtotal - discount});
    println!("{answer}");
    Ok(())
}
