// Functions as host calls. They run with the caller's privileges, on arguments from a sandbox.
// The daemon enforces each grant before a call gets here.
import { BadRequest, kindOf, ToolError } from "./errors.js";

/** `signal` aborts when the job ends. The value, or what it resolves to, is sent as JSON. */
export type ToolFunction =
  (args: Record<string, unknown>, context: { signal: AbortSignal }) => unknown;

/** A function, and what the code may pass to it. Any other argument is refused. */
export interface Tool {
  function: ToolFunction;
  max_calls?: number;
  /** Overrides what the code sent. */
  fixed?: Record<string, unknown>;
  /** The permitted values of each argument. */
  allow?: Record<string, readonly unknown[]>;
  /** Arguments that take any value. */
  free?: readonly string[];
}

/** By name. A bare function takes no arguments from the code. */
export type Tools = Record<string, Tool | ToolFunction>;

export interface ToolRequest {
  name: string;
  args: string;
}

export function grants(tools: Tools): Record<string, unknown> {
  return Object.fromEntries(Object.entries(tools).map(([name, tool]) => {
    if (typeof tool === "function") return [name, {}];
    if (typeof (tool as Partial<Tool> | null)?.function !== "function") {
      throw new BadRequest(`the tool ${name} is neither a function nor { function, ... }`);
    }
    return [name, { ...tool, function: undefined }];
  }));
}

/** The answer as JSON text. */
export async function callTool(
  tools: Tools, { name, args }: ToolRequest, signal: AbortSignal,
): Promise<string> {
  const tool = Object.hasOwn(tools, name) ? tools[name] : undefined;
  if (!tool) throw new ToolError("the caller has no function for this tool");
  const call = typeof tool === "function" ? tool : tool.function;
  const value = await call(JSON.parse(args) as Record<string, unknown>, { signal });
  return JSON.stringify(value ?? null);
}

/** What the sandbox may know. The text of an unplanned error could hold a secret. */
export function explainFailure(name: string, error: unknown): string {
  if (error instanceof ToolError) return error.message;
  process.emitWarning(`the tool ${JSON.stringify(name)} failed`, {
    type: "SandpoolWarning", detail: error instanceof Error ? error.stack : undefined,
  });
  return `the tool failed with ${kindOf(error)}`;
}
