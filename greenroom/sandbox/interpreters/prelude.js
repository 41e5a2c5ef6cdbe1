// What runs inside QuickJS, around a function's own code. `replies.py` describes what it returns.
// Nothing here guards the host: a function can undo all of it, and is still in the sandbox.
//
// The first letter of what `host` is given says what is wanted: to Print the rest, to note a Late
// operation, the Time, or Random bytes in hex. The last two are empty if the function has none.
(function prelude(host) {
  "use strict";
  const { parse, stringify } = JSON;
  const { isFinite } = Number;
  const { push } = Array.prototype;
  const { toString } = Object.prototype;

  let settings;
  let main;
  let hasReturned = false;

  // JSON

  // JSON.parse and JSON.stringify know no BigInt, so one crosses them as its digits after the
  // second half of a surrogate pair, which no valid text begins with. A space before an input says
  // that it has some.
  const MARK = "\udc00";
  const ESCAPED_MARK = "\\udc00";
  const MARKED = /"\\udc00(-?\d+)"/g;

  // Its message names a type and never a value, so callers may see it.
  class NotJson extends TypeError {}

  function checked(key, value) {
    switch (typeof value) {
      case "string":
      case "boolean":
      case "undefined":
        return value;
      case "number":
        if (isFinite(value)) return value;
        throw new NotJson("NaN or infinity");
      case "bigint":
        return MARK + value;
      case "object":
        if (value === null) {
          if (this[key] instanceof Date) throw new NotJson("an invalid Date");
          return value;
        }
        const kind = toString.call(value);
        if (kind === "[object Object]" || kind === "[object Array]") return value;
        throw new NotJson(`a value of type ${kind.slice(8, -1)}`);
      default:
        throw new NotJson(`a value of type ${typeof value}`);
    }
  }

  function marked(value) {
    try {
      return stringify(value, checked) ?? "null";
    } catch (error) {
      if (error?.message === "circular reference") throw new NotJson("a circular reference");
      throw error;
    }
  }

  function revived(_key, value) {
    return typeof value === "string" && value[0] === MARK ? BigInt(value.slice(1)) : value;
  }

  function asJson(value) {
    const text = marked(value);
    return text.includes(ESCAPED_MARK) ? text.replace(MARKED, "$1") : text;
  }

  function copy(value) {
    const text = marked(value);
    return text.includes(ESCAPED_MARK) ? parse(text, revived) : parse(text);
  }

  // The call

  class CounterNotRead extends ReferenceError {}

  class EmptyCondition extends TypeError {}

  // The host checks that the code is a word.
  class Refuse extends Error {
    constructor(code, message) {
      if (typeof code !== "string" || typeof message !== "string") {
        throw new TypeError('Give a code and a message, as in call.refuse("sold_out", "None is left.").');
      }
      super(message);
      this.code = code;
    }
  }

  // An undefined or null is most often a lookup that failed. JSON would drop the one, under a
  // misspelt name too, and the host would take the other for no condition. Of the alternatives
  // listed here, the host itself insists on one.
  const MAY_BE_EMPTY = new Set(["key", "key_from", "at", "after_ms", "arguments", "data"]);

  function checkConditions(operation) {
    for (const name in operation) {
      if ((operation[name] ?? null) === null && !MAY_BE_EMPTY.has(name)) {
        throw new EmptyCondition(`${name} is ${operation[name]}. Give it a value, or leave it out.`);
      }
    }
  }

  function pushCopies(...operations) {
    // The code that was left running could catch an exception, and the call would succeed.
    if (hasReturned) host("L");
    operations.forEach(checkConditions);
    return push.apply(this, operations.map(copy));
  }

  // Spreading `true` or a promise gives nothing, so a condition passed that way would be dropped unseen.
  function optionsOf([options, ...more]) {
    if (more.length || toString.call(options ?? {}) !== "[object Object]") {
      throw new TypeError("Give the options as one object, such as { if_match: etag }.");
    }
    return options;
  }

  function firstNumber(reads, datastore, counter) {
    for (const [name, source] of Object.entries(settings.counters)) {
      if (source !== datastore) continue;
      if (reads[name] === null) return 0; // Policy forbids it, so the operation will be refused.
      if (reads[name].counter === counter) return reads[name].next;
    }
    const read = { kind: "counter", as: "number", datastore, counter: `'${counter}'` };
    throw new CounterNotRead(`call.counter needs this among the function's reads: ${stringify(read)}`);
  }

  // Its methods are closures, so that they still work when taken out of it.
  function newCall(input) {
    const operations = Object.defineProperty([], "push", { value: pushCopies });
    const call = {
      arguments: input.arguments ?? {},
      reads: input.reads ?? {},
      context: input.context ?? {},
      operations,
      put(datastore, key, data, ...rest) {
        call.operations.push({ ...optionsOf(rest), op: "put", datastore, key, data });
      },
      delete(datastore, key, ...rest) {
        call.operations.push({ ...optionsOf(rest), op: "delete", datastore, key });
      },
      counter(datastore, counter) {
        const first = firstNumber(call.reads, datastore, counter);
        const taken = call.operations.filter(
          (other) => other.op === "counter" && other.datastore === datastore && other.counter === counter,
        ).length;
        call.operations.push({ op: "counter", datastore, counter });
        return typeof first === "bigint" ? first + BigInt(taken) : first + taken;
      },
      emit(datastore, type, data) {
        call.operations.push({ op: "emit", datastore, type, data });
      },
      schedule(datastore, key, target, values, ...rest) {
        const options = optionsOf(rest);
        call.operations.push({ ...options, op: "schedule", datastore, key, function: target, arguments: values });
      },
      unschedule(datastore, key) {
        call.operations.push({ op: "unschedule", datastore, key });
      },
      refuse(code, message) {
        throw new Refuse(code, message);
      },
    };
    return call;
  }

  // The world

  class NoClock extends Error {}
  class NoRandomness extends Error {}

  let timeDigits = "";
  let randomDigits = "";

  function refusal(what, field) {
    const declaration = `"context": ["${field}"]`;
    return main
      ? `This function has no ${what}. Declare ${declaration}.`
      : `The top level has no ${what}. Ask inside run, with ${declaration}. ` +
          'For a library that asks as it loads, set "wasi": "frozen".';
  }

  function now() {
    timeDigits ||= host("T");
    if (!timeDigits) throw new NoClock(refusal("clock", "now"));
    return +timeDigits;
  }

  // Each number has 53 bits of a cryptographic stream, since people make keys and tokens of them.
  function random() {
    randomDigits ||= host("R");
    if (!randomDigits) throw new NoRandomness(refusal("randomness", "random"));
    const high = parseInt(randomDigits.slice(0, 7), 16);
    const low = parseInt(randomDigits.slice(7, 14), 16) >>> 3;
    randomDigits = randomDigits.slice(14);
    return (high * 2 ** 25 + low) / 2 ** 53;
  }

  // The top level's constants are QuickJS's own sequence. Stored data may depend on their values.
  const constantRandom = Math.random;
  Math.random = () => (main ? random() : (random(), constantRandom()));

  globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
    apply: (target) => new target(now()).toString(),
    construct: (target, parts, kind) => Reflect.construct(target, parts.length ? parts : [now()], kind),
  });
  Date.now = now;
  globalThis.performance = {
    now: () => now() - performance.timeOrigin,
    get timeOrigin() {
      return now();
    },
  };

  // As a promise's job, whose exception is a rejection like any other.
  globalThis.queueMicrotask = (job) => {
    if (typeof job !== "function") throw new TypeError("queueMicrotask needs a function.");
    Promise.resolve().then(() => void job());
  };

  // Lines go to the host at once, so that they outlast a trap. The host allows only so many calls,
  // and so a flood, of which it keeps the start and the end, goes on in blocks.
  const LOG_CHARACTERS = 64 * 1024;
  const LOG_BLOCK = 1024;
  const LEAST_LOG_COST = 8; // Each line is a call to the host, however short.
  let logRoom = LOG_CHARACTERS;
  let unsent = "";

  function shown(value) {
    if (value instanceof Error) return `${value}\n${value.stack}`;
    if (typeof value !== "object") return String(value);
    try {
      return asJson(value instanceof Map || value instanceof Set ? [...value] : value);
    } catch {
      return toString.call(value);
    }
  }

  function print(...values) {
    const line = `${values.map(shown).join(" ")}\n`.slice(-LOG_CHARACTERS);
    unsent += line;
    if (logRoom > 0 || unsent.length >= LOG_BLOCK) sendLogs();
    logRoom -= Math.max(line.length, LEAST_LOG_COST);
  }

  function sendLogs() {
    if (unsent) host("P" + unsent.toWellFormed());
    unsent = "";
  }

  globalThis.console = { assert: (holds, ...values) => void (holds || print("Assertion failed:", ...values)) };
  for (const name of ["log", "info", "warn", "error", "debug", "trace", "dir", "table"]) console[name] = print;

  // Entries

  function hint(error) {
    if (error instanceof NotJson) return "json";
    if (error instanceof NoClock) return "clock";
    if (error instanceof NoRandomness) return "randomness";
    if (error instanceof Error && String(error.message).startsWith("Intl is not defined")) return "locale";
    if (error instanceof EmptyCondition) return "condition";
    return error instanceof CounterNotRead ? "counter" : null;
  }

  // The host finds the file and the line in the stack.
  function report(error, otherHint = null) {
    if (error instanceof InternalError && /^(out of memory|string too long)$/.test(error.message)) {
      return "M";
    }
    if (error instanceof Refuse) {
      return "F" + stringify({ code: error.code, message: String(error.message).toWellFormed() });
    }
    const isError = error instanceof Error;
    const text = (value, most) => String(value).slice(0, most).toWellFormed();
    const type = isError ? text(error.constructor.name, 100) : null;
    const message = text(isError ? error.message : shown(error), 1000);
    const traceback = `${type ?? "Thrown"}: ${message}\n`;
    const stack = text(isError ? (error.stack ?? "") : "", 16000);
    return "E" + stringify({ type, message, hint: hint(error) ?? otherHint, traceback, stack });
  }

  async function load(request) {
    settings = parse(request);
    const exported = await import(settings.entry);
    const found = exported.default ?? exported.run;
    if (typeof found !== "function") {
      throw new SyntaxError("it must have `export default function run(call)`");
    }
    main = found;
    return "R";
  }

  // The request is text, or else a promise that the host knows to be rejected and not handled.
  return async function enter(request) {
    try {
      if (typeof request !== "string") await request;
      if (!main) return await load(request);
      timeDigits = randomDigits = ""; // What the top level left are constants.
      const call = newCall(request[0] === " " ? parse(request, revived) : parse(request));
      const result = await main(call);
      hasReturned = true;
      if (!settings.transactional) return call.operations.length ? "W" : "R" + asJson(result);
      call.operations?.forEach?.(checkConditions); // The list may have been replaced, or an item changed.
      return "R" + asJson({ result, operations: call.operations });
    } catch (error) {
      return report(error, typeof request === "string" ? null : "rejection");
    } finally {
      sendLogs();
    }
  };
});
