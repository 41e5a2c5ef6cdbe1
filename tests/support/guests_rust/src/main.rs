//! A guest that does what its arguments say, so that one module serves many tests.
//!
//! It answers `{"result": {"reads", "context", "wrote", ...}, "operations": [...]}`.
//!
//! | Argument       | Effect                                                                  |
//! | -------------- | ----------------------------------------------------------------------- |
//! | `result`       | its fields are added to the result                                      |
//! | `operations`   | returned as they are                                                    |
//! | `add`          | `{datastore, key, read, field, by}`: puts that read back, `field += by` |
//! | `unless`       | the name of a read; no operations if it is not null                     |
//! | `panic`        | panics                                                                  |
//! | `allocate_mib` | allocates and touches that much                                         |
//! | `spin`         | loops that many times                                                   |
//! | `hashmap`      | uses a default `HashMap`, which asks for random bytes                   |
//!
//! `wrote` is there only with `unless`.

use serde_json::{json, Value};
use std::collections::HashMap;
use std::io::{self, Read, Write};

fn main() -> io::Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let input: Value = serde_json::from_slice(&input)?;
    let (arguments, reads) = (&input["arguments"], &input["reads"]);

    misbehave(arguments);

    let mut operations = arguments["operations"].clone();
    if operations.is_null() {
        operations = json!([]);
    }
    if let (Some(list), true) = (operations.as_array_mut(), arguments["add"].is_object()) {
        list.push(add(&arguments["add"], reads));
    }

    let mut result = json!({"reads": reads, "context": input["context"]});
    if let Some(read) = arguments["unless"].as_str() {
        if !reads[read].is_null() {
            operations = json!([]);
        }
        result["wrote"] = json!(operations != json!([]));
    }
    for (name, value) in arguments["result"].as_object().into_iter().flatten() {
        result[name] = value.clone();
    }

    let answer = json!({"result": result, "operations": operations});
    io::stdout().write_all(format!("{answer}\n").as_bytes())
}

fn add(spec: &Value, reads: &Value) -> Value {
    let field = spec["field"].as_str().expect("add.field");
    let mut data = reads[spec["read"].as_str().expect("add.read")]["data"].clone();
    let sum = data[field].as_i64().unwrap_or(0) + spec["by"].as_i64().expect("add.by");
    data[field] = sum.into();
    json!({"op": "put", "datastore": spec["datastore"], "key": spec["key"], "data": data})
}

fn misbehave(arguments: &Value) {
    if arguments["panic"] != Value::Null && arguments["panic"] != false {
        panic!("the puppet was told to panic");
    }
    if let Some(mib) = arguments["allocate_mib"].as_u64() {
        let mut block = vec![0u8; (mib as usize) << 20];
        for page in block.chunks_mut(4096) {
            touch(&mut page[0], 1);
        }
    }
    for turn in 0..arguments["spin"].as_u64().unwrap_or(0) {
        touch(&mut 0, turn);
    }
    if arguments["hashmap"] != Value::Null && arguments["hashmap"] != false {
        let map = HashMap::from([(arguments.to_string(), ())]);
        touch(&mut false, map.contains_key("key"));
    }
}

/// A store that the optimizer may not remove.
fn touch<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a mutable reference is valid and aligned for writes.
    unsafe { std::ptr::write_volatile(place, value) }
}
