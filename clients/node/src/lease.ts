// One sandbox, kept for many jobs. The sizes and names that it reports are hostile.
import { constants, type PathLike } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";

import { Lost, TooLarge, UnknownLease } from "./errors.js";
import { Exchange, job, type Params, type Route } from "./exchange.js";
import type { Abortable, Data, GetOptions, JobOptions, Program, PutOptions } from "./options.js";
import { parseResult, type Entry, type Result } from "./results.js";
import { Stream } from "./stream.js";

const PIECE_BYTES = 4 << 20;
const MAX_FILE_BYTES = 2 ** 31;

/** Regroups any chunks into whole pieces and a rest. An empty source gives one empty piece. */
async function* pieces(source: Iterable<Data> | AsyncIterable<Data>): AsyncGenerator<Buffer> {
  const held: Buffer[] = [];
  let total = 0;
  for await (const chunk of source) {
    let rest = typeof chunk === "string" ? Buffer.from(chunk) : chunk;
    while (rest.length) {
      const part = Buffer.from(rest.subarray(0, PIECE_BYTES - total % PIECE_BYTES));
      rest = rest.subarray(part.length);
      held.push(part);
      total += part.length;
      if (total % PIECE_BYTES === 0) yield Buffer.concat(held.splice(0));
    }
  }
  if (held.length || !total) yield Buffer.concat(held);
}

export class Lease implements AsyncDisposable {
  /** Undefined after `attach`. */
  readonly sandbox?: string;
  readonly host?: string;
  readonly #id: string;
  readonly #route: Route;

  constructor(route: Route, granted: { lease: string; sandbox?: string; host?: string }) {
    this.#route = route;
    this.#id = granted.lease;
    this.sandbox = granted.sandbox;
    this.host = granted.host;
  }

  /** The id of a detached lease is a credential, so it stays out of logs and JSON. */
  get id(): string {
    return this.#id;
  }

  /** Runs code as a notebook cell, or an argv, after the lease's earlier jobs. */
  async exec(program: Program, options: JobOptions = {}): Promise<Result> {
    return parseResult(await this.#exchange("exec", job(program, options)).perform());
  }

  stream(program: Program, options: JobOptions = {}): Stream<Result> {
    return new Stream(this.#exchange("exec", job(program, options)), parseResult);
  }

  /** Interrupts the running job, as Ctrl-C does. */
  async interrupt(options: Abortable = {}): Promise<void> {
    await this.#exchange("interrupt", { ...options }).perform();
  }

  /** Writes a file in pieces, and resolves to its size. */
  async put(
    path: Data, data: Data | AsyncIterable<Data>, options: PutOptions = {},
  ): Promise<number> {
    let { offset } = options;
    let size = 0;
    const whole = typeof data === "string" || data instanceof Uint8Array;
    for await (const piece of pieces(whole ? [data] : data)) {
      const exchange = this.#exchange("put", { ...options, path, data: piece, offset });
      ({ size } = await exchange.perform() as { size: number });
      offset = (offset ?? 0) + piece.length;
    }
    return size;
  }

  /** Yields a file, or a part of it, a piece at a time. */
  async *read(path: Data, options: GetOptions = {}): AsyncGenerator<Buffer, void> {
    const { offset = 0, length = Infinity, max_bytes = MAX_FILE_BYTES, ...rest } = options;
    for (let done = 0; ;) {
      const { data, size } = await this.#exchange("get", {
        ...rest, path, offset: offset + done, length: Math.min(PIECE_BYTES, length - done),
      }).perform() as { data: Buffer; size: number };
      done += data.length;
      const total = Math.max(Math.min(size - offset, length), done);
      if (total > max_bytes) {
        throw new TooLarge(`the file has ${total} bytes: raise max_bytes to read it`);
      }
      yield data;
      if (done === total || !data.length) return;
    }
  }

  /** Reads a file, or a part of it. */
  async get(path: Data, options: GetOptions = {}): Promise<Buffer> {
    const parts = [];
    for await (const piece of this.read(path, options)) parts.push(piece);
    return Buffer.concat(parts);
  }

  /** Copies the local file `source` to `path`, and resolves to its size. */
  async upload(source: PathLike, path: Data, options: Abortable = {}): Promise<number> {
    const file = await open(source);
    try {
      const executable = Boolean((await file.stat()).mode & constants.S_IXUSR);
      const content = file.createReadStream({ autoClose: false, highWaterMark: PIECE_BYTES });
      return await this.put(path, content, { ...options, executable });
    } finally {
      await file.close();
    }
  }

  /** Copies `path` to the local file `target`, and resolves to its size. */
  async download(path: Data, target: PathLike, options: GetOptions = {}): Promise<number> {
    let file: FileHandle | undefined;
    let size = 0;
    try {
      for await (const piece of this.read(path, options)) {
        file ??= await open(target, "w"); // Late, so that a refusal leaves the old file alone.
        await file.appendFile(piece);
        size += piece.length;
      }
    } finally {
      await file?.close();
    }
    return size;
  }

  async list(path: Data = ".", options: Abortable = {}): Promise<Entry[]> {
    const { entries } = await this.#exchange("list", { ...options, path }).perform() as {
      entries: (Pick<Entry, "type" | "size"> & { name: Buffer })[];
    };
    return entries.map((entry) => ({ ...entry, name: String(entry.name), name_bytes: entry.name }));
  }

  /** Destroys the sandbox, unless the lease has ended already. */
  async release(): Promise<void> {
    try {
      await this.#exchange("release", {}).perform();
    } catch (error) {
      if (!(error instanceof UnknownLease || error instanceof Lost)) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #exchange(method: string, params: Params): Exchange {
    return new Exchange(this.#route, method, { ...params, lease: this.#id });
  }
}
