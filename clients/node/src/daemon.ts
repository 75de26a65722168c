// Finds the daemon, or starts a private one with the caller's privileges.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, lstatSync, mkdtempSync, rmSync } from "node:fs";
import type { Socket } from "node:net";
import { homedir, tmpdir } from "node:os";

import { kindOf, Unavailable } from "./errors.js";

const SYSTEM = { socket: "/run/sandpool/sandpool.sock", settings: "/etc/sandpool/sandpool.ini" };
const START_MS = 30_000;
const STOP_MS = 10_000;
const LOG_TAIL_CHARS = 2000;
// A socket's path holds 107 bytes, and ours adds 30 to its parent's.
const MAX_PARENT_BYTES = 77;

/** A path that we may not look at counts: not seeing a policy is no reason to avoid it. */
function mayExist(path: string): boolean {
  try {
    lstatSync(path);
    return true;
  } catch (error) {
    return !["ENOENT", "ENOTDIR"].includes(kindOf(error));
  }
}

/** The socket to use when the caller names none, or undefined if the host has no daemon. */
export function findSocket(system = SYSTEM): string | undefined {
  const { SANDPOOL_SOCKET, XDG_RUNTIME_DIR, XDG_STATE_HOME } = process.env;
  if (SANDPOOL_SOCKET) return SANDPOOL_SOCKET;
  if (mayExist(system.socket) || mayExist(system.settings)) return system.socket;
  if (process.geteuid?.() === 0) return undefined;
  const folder = [XDG_RUNTIME_DIR, XDG_STATE_HOME].find((path) => path?.startsWith("/"));
  const own = `${folder ?? `${homedir()}/.local/state`}/sandpool/sandpool.sock`;
  return existsSync(own) ? own : undefined;
}

/** A daemon that ends when its lifeline closes, however this process ends. */
export class PrivateDaemon {
  readonly socket: string;
  running = true;
  readonly #program = process.env.SANDPOOL_BIN || "sandpool";
  readonly #child;
  readonly #lifeline;
  readonly #ended: Promise<void>;
  #spawnError: unknown;
  #log = "";

  constructor() {
    const parent = Buffer.byteLength(tmpdir()) <= MAX_PARENT_BYTES ? tmpdir() : "/tmp";
    const folder = mkdtempSync(`${parent}/sandpool-`);
    const remove = () => rmSync(folder, { recursive: true, force: true });
    process.once("exit", remove);
    this.socket = `${folder}/sandpool.sock`;
    // A session of its own, so that Ctrl-C reaches the caller and spares the daemon.
    this.#child = spawn(this.#program, ["serve", "--socket", this.socket, "--private", "3"], {
      stdio: ["ignore", "ignore", "pipe", "pipe"], detached: true,
    });
    this.#child.on("error", (error) => { this.#spawnError = error; });
    this.#lifeline = this.#child.stdio[3] as Socket;
    this.#lifeline.on("error", () => this.#lifeline.destroy());
    (this.#child.stderr as Socket).unref().setEncoding("utf8").on("data", (text: string) => {
      this.#log = (this.#log + text).slice(-LOG_TAIL_CHARS);
    });
    this.#child.on("exit", () => { this.running = false; });
    this.#ended = new Promise((resolve) => this.#child.on("close", () => {
      this.running = false;
      process.off("exit", remove);
      remove();
      resolve();
    }));
  }

  /** Waits for the byte by which it says that its socket listens. */
  async listening(): Promise<void> {
    const byte = once(this.#lifeline, "data", { signal: AbortSignal.timeout(START_MS) });
    if (await Promise.race([byte.catch(() => undefined), this.#ended])) {
      this.#child.unref();
      this.#lifeline.unref();
      return;
    }
    await this.stop();
    throw new Unavailable(this.#spawnError
      ? `no daemon is running, and ${this.#program} cannot be started ` +
        `(${kindOf(this.#spawnError)}): put sandpool on PATH, or set SANDPOOL_BIN or ` +
        "SANDPOOL_SOCKET"
      : `the private daemon did not start${this.lastWords()}`);
  }

  /** The end of its error log, as a suffix for a message. */
  lastWords(): string {
    return this.#log.trim() ? ` (it said: ${this.#log.trim()})` : "";
  }

  async stop(): Promise<void> {
    this.#lifeline.destroy();
    const timer = setTimeout(() => {
      this.#child.kill("SIGKILL");
      this.#child.stderr?.destroy();
      this.#child.ref();
    }, STOP_MS);
    await this.#ended;
    clearTimeout(timer);
  }
}
