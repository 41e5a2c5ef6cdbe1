// What a Greenroom function is given. These names are global, so they need no import.
// An integer that a `number` cannot hold arrives as a `bigint`, and a `bigint` leaves as an integer.

/** One call of a function: what it is told, and the writes that it asks for. */
interface Call<Arguments = Record<string, any>, Reads = Record<string, any>> {
  /** They fit the manifest's `parameters`. */
  readonly arguments: Arguments;
  /** Each declared read, under its name. */
  readonly reads: Reads;
  /** What the manifest's `context` names. */
  readonly context: { subject?: string | null; now?: number; today?: string; call_id?: string };
  /** The writes so far. All of them apply if the call succeeds, and otherwise none. */
  readonly operations: Operation[];

  /** Stores `data`, as it is now. */
  put(
    datastore: string,
    key: string,
    data: object,
    options?: { if_match?: string; if_absent?: boolean },
  ): void;
  /** Removes the record. */
  delete(datastore: string, key: string, options?: { if_match?: string }): void;
  /** Takes the counter's next number. The manifest must declare a read of that counter. */
  counter(datastore: string, counter: string): number;
  /** Adds an event to the datastore's sequence. */
  emit(datastore: string, type: string, data: object): void;
  /** Has the function `target` called later: after a delay, or at a time in Unix milliseconds. */
  schedule(
    datastore: string,
    key: string,
    target: string,
    values: object,
    when: { after_ms: number } | { at: number },
  ): void;
  /** Cancels what is scheduled under the key. */
  unschedule(datastore: string, key: string): void;
  /** Throws, to end the call with nothing written. The caller gets the code, such as "sold_out", and the message. */
  refuse(code: string, message: string): never;
}

/** What a read gives for a record that is there. For one that is not, it gives null. */
interface StoredRecord<Data = Record<string, any>> {
  key: string;
  data: Data;
  etag: string;
}

/** What a read of the kind `query` gives. `count` and `sums` are there if it asks for them. */
interface QueryResult<Data = Record<string, any>> {
  records: StoredRecord<Data>[];
  next_cursor: string | null;
  count?: number;
  sums?: Record<string, number>;
}

/** An operation of a batch. */
interface Operation {
  op: string;
  [field: string]: unknown;
}

interface Console {
  assert(holds: unknown, ...values: unknown[]): void;
  table(value: unknown): void;
  dir(value: unknown): void;
  trace(...values: unknown[]): void;
  debug(...values: unknown[]): void;
  log(...values: unknown[]): void;
  info(...values: unknown[]): void;
  warn(...values: unknown[]): void;
  error(...values: unknown[]): void;
}

declare var console: Console;
