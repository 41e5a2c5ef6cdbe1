// What runs inside QuickJS, around a function's own code. `replies.py` describes what it returns.
// Nothing here guards the host: a function can undo all of it, and is still in the sandbox.
(function prelude(log, tooLate) {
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

  function pushCopies(...operations) {
    // Throwing would only reject a promise that nobody awaits, and the call would succeed.
    if (hasReturned) tooLate();
    return push.apply(this, operations.map(copy));
  }

  // Spreading `true` gives nothing, so a condition passed that way would be dropped unseen.
  function optionsOf([options, ...more]) {
    if (more.length || typeof (options ?? {}) !== "object") {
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
    };
    return call;
  }

  // The world

  class NoClock extends Error {}
  class NoRandomness extends Error {}

  function noClock() {
    throw new NoClock(
      'A function has no clock. Declare "context": ["now"] and use call.context.now, ' +
        "or pass the time as an argument.",
    );
  }

  function removeClockAndRandomness() {
    globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
      apply: noClock,
      construct: (target, parts, kind) =>
        parts.length ? Reflect.construct(target, parts, kind) : noClock(),
    });
    Date.now = noClock;
    globalThis.performance = { now: noClock };
    Math.random = () => {
      throw new NoRandomness("A function has no randomness. Pass a random value as an argument.");
    };
  }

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
    if (unsent) log(unsent.toWellFormed());
    unsent = "";
  }

  globalThis.console = { assert: (holds, ...values) => void (holds || print("Assertion failed:", ...values)) };
  for (const name of ["log", "info", "warn", "error", "debug", "trace", "dir", "table"]) console[name] = print;

  // Entries

  function hint(error) {
    if (error instanceof NotJson) return "json";
    if (error instanceof NoClock) return "clock";
    if (error instanceof NoRandomness) return "randomness";
    return error instanceof CounterNotRead ? "counter" : null;
  }

  // The host finds the file and the line in the stack.
  function report(error) {
    if (error instanceof InternalError && /^(out of memory|string too long)$/.test(error.message)) {
      return "M";
    }
    const isError = error instanceof Error;
    const text = (value, most) => String(value).slice(0, most).toWellFormed();
    const type = isError ? text(error.constructor.name, 100) : null;
    const message = text(isError ? error.message : shown(error), 1000);
    const traceback = `${type ?? "Thrown"}: ${message}\n`;
    const stack = text(isError ? (error.stack ?? "") : "", 16000);
    return "E" + stringify({ type, message, hint: hint(error), traceback, stack });
  }

  async function load(request) {
    settings = parse(request);
    if (!settings.frozen) removeClockAndRandomness();
    const exported = await import(settings.entry);
    const found = exported.default ?? exported.run;
    if (typeof found !== "function") {
      throw new SyntaxError("it must have `export default function run(call)`");
    }
    main = found;
    return "R";
  }

  return async function enter(request) {
    try {
      if (!main) return await load(request);
      const call = newCall(request[0] === " " ? parse(request, revived) : parse(request));
      const result = await main(call);
      hasReturned = true;
      if (settings.transactional) return "R" + asJson({ result, operations: call.operations });
      return call.operations.length ? "W" : "R" + asJson(result);
    } catch (error) {
      return report(error);
    } finally {
      sendLogs();
    }
  };
});
