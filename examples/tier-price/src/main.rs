//! Prices a quantity by volume tier. A pure function: no reads, no writes.

use serde_json::{json, Value};
use std::error::Error;
use std::io;

/// The least quantity of each tier and its unit price in cents, largest first.
const TIERS: [(u64, u64); 3] = [(100, 700), (10, 850), (1, 1000)];

fn main() -> Result<(), Box<dyn Error>> {
    let input: Value = serde_json::from_reader(io::stdin().lock())?;
    let quantity = input["arguments"]["quantity"]
        .as_u64()
        .ok_or("the quantity must be a whole number")?;

    let (_, unit_cents) = TIERS
        .into_iter()
        .find(|&(least, _)| quantity >= least)
        .ok_or("the quantity must be positive")?;
    let total_cents = unit_cents
        .checked_mul(quantity)
        .ok_or("the quantity is too large")?;

    let price = json!({"unit_cents": unit_cents, "total_cents": total_cents});
    println!("{price}");
    Ok(())
}
