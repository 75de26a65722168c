// A tool that fetches from listed hosts, with the caller's network access. The URL comes from a
// sandbox and is hostile. So is each server's answer, redirects included.
import { isUtf8 } from "node:buffer";
import { lookup } from "node:dns";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { BlockList, isIPv4, type LookupFunction } from "node:net";

import { kindOf, ToolError } from "./errors.js";
import type { Tool } from "./tools.js";

export interface FetchOptions {
  /** By default 1 MiB. */
  max_bytes?: number;
  /** By default 5. */
  max_redirects?: number;
  /** For the whole fetch. By default 5,000. */
  timeout_ms?: number;
  max_calls?: number;
  /** Accept a listed name whose address is private, loopback or link-local. */
  allow_private?: boolean;
}

interface Policy extends Required<Omit<FetchOptions, "max_calls">> {
  rules: { origin: URL; subdomains: boolean }[];
}

const REDIRECTS = [301, 302, 303, 307, 308];

function blockList(family: "ipv4" | "ipv6", subnets: string[]): BlockList {
  const list = new BlockList();
  for (const [address = "", bits] of subnets.map((subnet) => subnet.split("/"))) {
    list.addSubnet(address, Number(bits), family);
  }
  return list;
}

const NOT_PUBLIC_IPV4 = blockList("ipv4", [
  "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
  "192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24",
  "203.0.113.0/24", "224.0.0.0/3",
]);
// All but global unicast, and the parts of that which are reserved or wrap an IPv4 address.
const NOT_PUBLIC_IPV6 = blockList("ipv6", [
  "::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "2002::/16",
]);

export function isPublic(address: string): boolean {
  return isIPv4(address)
    ? !NOT_PUBLIC_IPV4.check(address, "ipv4") : !NOT_PUBLIC_IPV6.check(address, "ipv6");
}

/** The connection uses the very addresses that are checked, so a second look-up cannot differ. */
const lookupPublic: LookupFunction = (host, options, callback) => {
  lookup(host, { ...options, all: true }, (error, found) => {
    const first = error ? undefined : found[0];
    if (!first) {
      callback(error ?? new ToolError(`${host} has no address`), "");
    } else if (!found.every(({ address }) => isPublic(address))) {
      callback(new ToolError(`${host} has a private address`), "");
    } else {
      callback(null, options.all ? found : first.address, first.family);
    }
  });
};

function parseUrl(text: string, base?: URL): URL | undefined {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  const fit = url && ["http:", "https:"].includes(url.protocol) && !url.username && !url.password;
  return fit ? url : undefined;
}

export function parseRule(entry: string): Policy["rules"][number] {
  const text = entry.includes("://") ? entry : `https://${entry}`;
  const plain = text.replace("://*.", "://");
  const origin = parseUrl(plain);
  if (!origin || origin.href !== `${origin.origin}/` || origin.hostname.includes("*")) {
    throw new TypeError(`${JSON.stringify(entry)} is not a host to fetch from, or has a path`);
  }
  return { origin, subdomains: plain !== text };
}

export function check({ rules }: Pick<Policy, "rules">, text: string, base?: URL): URL {
  const url = parseUrl(text, base);
  if (!url) {
    throw new ToolError("cannot fetch that URL: it must be http or https, with no user name");
  }
  const listed = rules.some(({ origin, subdomains }) =>
    url.protocol === origin.protocol && url.port === origin.port &&
    (subdomains ? url.hostname.endsWith(`.${origin.hostname}`) : url.hostname === origin.hostname));
  if (!listed) throw new ToolError(`${url.origin} is not a listed host`);
  return url;
}

function get(policy: Policy, url: URL, signal: AbortSignal): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    (url.protocol === "https:" ? https : http).get(url, {
      agent: false, // A shared agent could hand over a connection that was never checked.
      lookup: policy.allow_private ? undefined : lookupPublic,
      headers: { "user-agent": "sandpool-fetch" },
      signal,
    }, resolve).on("error", reject);
  });
}

async function readBody({ max_bytes }: Policy, response: IncomingMessage): Promise<Buffer> {
  const chunks = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > max_bytes) throw new ToolError(`the response is larger than ${max_bytes} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

async function follow(policy: Policy, start: string, signal: AbortSignal): Promise<object> {
  let url = check(policy, start);
  for (let redirects = 0; redirects <= policy.max_redirects; redirects++) {
    const response = await get(policy, url, signal);
    const { statusCode: status = 0, headers } = response;
    if (REDIRECTS.includes(status) && headers.location !== undefined) {
      response.destroy();
      url = check(policy, headers.location, url);
      continue;
    }
    const body = await readBody(policy, response);
    signal.throwIfAborted(); // A body with no stated length ends quietly when it is cut off.
    const content = isUtf8(body) ? { text: body.toString() } : { base64: body.toString("base64") };
    return { url: url.href, status, content_type: headers["content-type"] ?? null, ...content };
  }
  throw new ToolError(`more than ${policy.max_redirects} redirects`);
}

/**
 * A tool that GETs its `url`, if that and each redirect are on a listed host. A host is `name`,
 * `*.name` or `name:port`, all https only, or an origin such as `http://name:8080`.
 */
export function fetchTool(hosts: readonly string[], options: FetchOptions = {}): Tool {
  const {
    max_bytes = 1 << 20, max_redirects = 5, timeout_ms = 5000, allow_private = false, max_calls,
  } = options;
  const rules = hosts.map(parseRule);
  const policy = { rules, max_bytes, max_redirects, timeout_ms, allow_private };
  return {
    max_calls,
    free: ["url"],
    async function({ url }, { signal }) {
      if (typeof url !== "string") throw new ToolError("url must be a string");
      const deadline = AbortSignal.timeout(timeout_ms);
      try {
        return await follow(policy, url, AbortSignal.any([signal, deadline]));
      } catch (error) {
        if (error instanceof ToolError) throw error;
        const reason = deadline.aborted ? `it took more than ${timeout_ms} ms` : kindOf(error);
        throw new ToolError(`the fetch failed: ${reason}`);
      }
    },
  };
}
