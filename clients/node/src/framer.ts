// Finds where each MessagePack message ends. Pure.
//
// The library's stream decoder copies all that it holds for each chunk, which takes quadratic time
// over one large value. With the end known, a message is joined once and decoded once.

/** From type 0xc0 on: bytes of the length field, fixed bytes after it, and values per unit. */
type Layout = readonly [lengthBytes: number, fixedBytes: number, valuesPerUnit: number];
const fixed = (bytes: number): Layout => [0, bytes, 0];
const LAYOUTS: readonly Layout[] = [
  fixed(0), fixed(0), fixed(0), fixed(0), // nil, unused, false, true
  [1, 0, 0], [2, 0, 0], [4, 0, 0], // bin
  [1, 1, 0], [2, 1, 0], [4, 1, 0], // ext
  ...[4, 8, 1, 2, 4, 8, 1, 2, 4, 8].map(fixed), // float, uint, int
  ...[2, 3, 5, 9, 17].map(fixed), // fixext
  [1, 0, 0], [2, 0, 0], [4, 0, 0], // str
  [2, 0, 1], [4, 0, 1], // array
  [2, 0, 2], [4, 0, 2], // map
];

export class Framer {
  #pieces: Buffer[] = [];
  #valuesLeft = 1;
  #skipLeft = 0;
  #lengthBytesLeft = 0;
  #length = 0;
  #valuesPerUnit = 0;

  /** Yields each message that `chunk` completes. */
  *push(chunk: Buffer): Generator<Buffer> {
    let start = 0;
    for (let at = 0; at < chunk.length;) {
      if (this.#lengthBytesLeft) {
        this.#takeLengthByte(chunk.readUInt8(at++));
      } else if (this.#skipLeft) {
        const skipped = Math.min(this.#skipLeft, chunk.length - at);
        this.#skipLeft -= skipped;
        at += skipped;
      } else {
        this.#takeType(chunk.readUInt8(at++));
      }
      if (!this.#valuesLeft && !this.#skipLeft && !this.#lengthBytesLeft) {
        yield Buffer.concat([...this.#pieces.splice(0), chunk.subarray(start, at)]);
        this.#valuesLeft = 1;
        start = at;
      }
    }
    if (start < chunk.length) this.#pieces.push(chunk.subarray(start));
  }

  #takeType(type: number): void {
    this.#valuesLeft--;
    const layout = LAYOUTS[type - 0xc0];
    if (layout) {
      [this.#lengthBytesLeft, this.#skipLeft, this.#valuesPerUnit] = layout;
      this.#length = 0;
    } else if (type >> 4 === 0x8) { // fixmap
      this.#valuesLeft += 2 * (type & 0x0f);
    } else if (type >> 4 === 0x9) { // fixarray
      this.#valuesLeft += type & 0x0f;
    } else if (type >> 5 === 0x5) { // fixstr
      this.#skipLeft = type & 0x1f;
    }
  }

  #takeLengthByte(byte: number): void {
    this.#length = this.#length * 256 + byte;
    if (--this.#lengthBytesLeft) return;
    if (this.#valuesPerUnit) this.#valuesLeft += this.#valuesPerUnit * this.#length;
    else this.#skipLeft += this.#length;
  }
}
