//! Appends to lists of `[id, amount]` entries, unless a list's sum would fall below zero.
//!
//! Each read is named after its datastore, and `arguments[name]` holds its keys. `post` lists
//! `[datastore, key, amount]`. The result has the id of the last entry of every list that was read.

use serde_json::{json, Value};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};

fn main() -> io::Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let input: Value = serde_json::from_slice(&input)?;
    let arguments = &input["arguments"];

    let (mut lists, mut seen) = (BTreeMap::new(), json!({}));
    for (datastore, records) in input["reads"].as_object().unwrap() {
        for (key, record) in items(&arguments[datastore]).iter().zip(items(records)) {
            let place = format!("{datastore}/{}", key.as_str().unwrap());
            let entries = items(&record["data"]["entries"]);
            seen[&place] = entries.last().map_or(Value::Null, |entry| entry[0].clone());
            lists.insert(place, entries.to_vec());
        }
    }

    let mut operations = Vec::new();
    for post in items(&arguments["post"]) {
        let place = format!("{}/{}", post[0].as_str().unwrap(), post[1].as_str().unwrap());
        let mut entries = lists.remove(&place).unwrap();
        entries.push(json!([arguments["id"], post[2]]));
        if entries.iter().map(|entry| entry[1].as_i64().unwrap()).sum::<i64>() < 0 {
            operations.clear();
            break;
        }
        let data = json!({ "entries": entries });
        operations.push(json!({"op": "put", "datastore": post[0], "key": post[1], "data": data}));
    }

    let result = json!({"seen": seen, "posted": !operations.is_empty()});
    let answer = json!({"result": result, "operations": operations});
    io::stdout().write_all(format!("{answer}\n").as_bytes())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
