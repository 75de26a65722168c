// A job's output as an async iterator. The output is a sandbox's, and may come faster than wanted.
import type { Exchange } from "./exchange.js";
import type { Output } from "./results.js";

const HIGH_WATER_BYTES = 1 << 20;

/** The loop starts the job, and leaving it early cancels it. */
export class Stream<T> implements AsyncIterable<Output> {
  readonly #exchange: Exchange;
  readonly #parse: (reply: unknown) => T;
  #started = false;
  #result?: T;

  constructor(exchange: Exchange, parse: (reply: unknown) => T) {
    this.#exchange = exchange;
    this.#parse = parse;
  }

  /** The result, once the loop over the output has run to its end. */
  get result(): T {
    if (!this.#result) throw new Error("a stream has a result only after a whole loop over it");
    return this.#result;
  }

  /** Stops the job. The loop goes on to the last output and the result. */
  cancel(): void {
    this.#exchange.cancel();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Output, void> {
    if (this.#started) throw new Error("a stream can be looped over only once");
    this.#started = true;
    const backlog = { outputs: [] as Output[], bytes: 0, ended: false };
    let wake: (() => void) | undefined;
    const reply = this.#exchange.perform((output) => {
      backlog.outputs.push(output);
      backlog.bytes += output.data.length;
      if (backlog.bytes > HIGH_WATER_BYTES) this.#exchange.setStalled(true);
      wake?.();
    });
    const end = () => {
      backlog.ended = true;
      wake?.();
    };
    reply.then(end, end);

    try {
      while (backlog.outputs.length || !backlog.ended) {
        if (!backlog.outputs.length) {
          this.#exchange.setStalled(false);
          await new Promise<void>((resolve) => { wake = resolve; });
        }
        for (const output of backlog.outputs.splice(0)) {
          this.#exchange.throwIfAborted();
          backlog.bytes -= output.data.length;
          yield output;
        }
      }
      this.#result = this.#parse(await reply);
    } finally {
      this.#exchange.abandon(new Error("the loop was left"));
    }
  }
}
