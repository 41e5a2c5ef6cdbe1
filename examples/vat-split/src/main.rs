//! Splits gross prices into net and VAT.
//!
//! Rounding each line by itself would let the lines drift from the invoice's total. So VAT is
//! rounded once for each rate, half up. Each line gets its share rounded down, and the cents left
//! over go to the lines that lost most by that.

use serde_json::{json, Value};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::error::Error;
use std::io;

fn main() -> Result<(), Box<dyn Error>> {
    let input: Value = serde_json::from_reader(io::stdin().lock())?;
    let mut gross = Vec::new();
    let mut lines_by_rate: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for line in input["arguments"]["lines"].as_array().ok_or("no lines")? {
        let rate = line["rate_bp"].as_u64().ok_or("no rate_bp")?;
        lines_by_rate.entry(rate).or_default().push(gross.len());
        gross.push(line["gross_cents"].as_u64().ok_or("no gross_cents")?);
    }

    // The bounds in `function.toml` keep these products within 64 bits.
    let mut vat = vec![0; gross.len()];
    for (rate, mut lines) in lines_by_rate {
        let divisor = 10_000 + rate;
        let total: u64 = lines.iter().map(|&line| gross[line]).sum();
        let mut left_over = (2 * total * rate + divisor) / (2 * divisor);
        for &line in &lines {
            vat[line] = gross[line] * rate / divisor;
            left_over -= vat[line];
        }
        lines.sort_by_key(|&line| Reverse(gross[line] * rate % divisor));
        for &line in &lines[..left_over as usize] {
            vat[line] += 1;
        }
    }

    let split = |gross: u64, vat: u64| json!({"net_cents": gross - vat, "vat_cents": vat});
    let lines: Vec<Value> = gross.iter().zip(&vat).map(|(&g, &v)| split(g, v)).collect();
    let total = split(gross.iter().sum(), vat.iter().sum());
    println!("{}", json!({"lines": lines, "total": total}));
    Ok(())
}
