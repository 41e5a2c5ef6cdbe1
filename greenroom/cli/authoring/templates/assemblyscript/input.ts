export function readInput(): string {
  let bytes = new Uint8Array(4096);
  let length = 0;
  for (let more = 1; more > 0; length += more) {
    if (length == bytes.length) {
      const larger = new Uint8Array(2 * length);
      larger.set(bytes);
      bytes = larger;
    }
    more = process.stdin.read(bytes.buffer, length);
  }
  return String.UTF8.decode(bytes.buffer.slice(0, length));
}
