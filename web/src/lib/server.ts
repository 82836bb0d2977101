/** One request to `cer serve`, and what its failures mean. `service/openapi.yaml` is the protocol. */

import { CerError, messageOf } from "./errors.js";
import type { Bytes } from "./types.js";

/** A connection on which nothing arrives for so long has dropped. */
const SILENT_MS = 30_000;
/** `fetch` does not show how an upload goes, so a body is given the time that it takes at 16 kB/s. */
const SLOWEST_BYTES_PER_MS = 16;

/** A failure that may pass. Nothing is known of whether the request arrived. */
export class Transient extends Error {
  constructor(
    message: string,
    /** 0 if there was no answer. */
    readonly status = 0,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

export interface Call {
  method: "GET" | "PUT" | "DELETE";
  path: string;
  /** The statuses that the caller deals with. */
  accepts: number[];
  identifier?: string;
  headers?: Record<string, string>;
  body?: Blob;
  signal: AbortSignal | undefined;
  /** Told of the body of a 200 as it arrives. */
  onBytes?: (done: number, total: number) => void;
}

export interface Answered {
  status: number;
  bytes: Bytes;
}

export class Server {
  /** It ends in a slash. */
  readonly url: string;
  readonly #token: string | undefined;

  constructor(address: string | URL, token: string | undefined) {
    this.url = serverUrl(address);
    this.#token = token;
    if (token !== undefined && !/^[!-~]+$/.test(token)) {
      throw new CerError("unauthorized", "a token has only ASCII letters, digits and signs, and no spaces");
    }
    const { protocol, hostname } = new URL(this.url);
    if (protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname)) {
      throw new CerError(
        "invalid",
        `${this.url} has no TLS, so anyone on the way could take the token or stand in for it; use https`,
      );
    }
  }

  async call(call: Call): Promise<Answered> {
    const [response, bytes] = await this.#exchange(call);
    const { status } = response;
    if (call.accepts.includes(status)) {
      return { status, bytes };
    }
    if (response.type === "opaqueredirect" || (status >= 300 && status < 400)) {
      throw new CerError("server", `${this.url} redirects, and neither token nor data follows; give the final address`);
    }
    const refusal = this.refusal({ status, bytes });
    if ([408, 429, 502, 503, 504].includes(status)) {
      throw new Transient(refusal.message, status, 1000 * Number(response.headers.get("Retry-After")) || 0);
    }
    throw refusal;
  }

  /** The server's own reason, if it gives one. */
  refusal({ status, bytes }: Answered): CerError {
    const reason = parse(bytes)?.error;
    const message =
      typeof reason === "string"
        ? `the server says: ${reason.replace(/[^\P{Cc}\n]/gu, " ")}`
        : `${this.url} answers with status ${status}, and not as \`cer serve\` does`;
    return new CerError(status === 401 ? "unauthorized" : "server", message);
  }

  /** A JSON object, in which each of these fields passes its test. */
  read<T>({ bytes }: Answered, tests: { [Field in keyof T]: (value: unknown) => boolean }): T {
    const fields = parse(bytes);
    if (!fields || !Object.entries<(value: unknown) => boolean>(tests).every(([name, test]) => test(fields[name]))) {
      throw new CerError("server", `${this.url} does not answer as \`cer serve\` does`);
    }
    return fields as T;
  }

  async #exchange({ method, path, identifier, headers, body, signal, onBytes }: Call): Promise<[Response, Bytes]> {
    const silence = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const allow = (milliseconds: number) => {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(new Error("it is silent")), milliseconds);
    };
    const lost = (error: unknown): never => {
      signal?.throwIfAborted();
      const cause = error instanceof Error && error.cause instanceof Error && error.cause.message ? error.cause : error;
      throw new Transient(`cannot reach ${this.url}: ${messageOf(cause)}`);
    };
    try {
      allow(SILENT_MS + (body?.size ?? 0) / SLOWEST_BYTES_PER_MS);
      const response = await fetch(new URL(path, this.url), {
        method,
        body,
        headers: {
          ...headers,
          ...(identifier !== undefined && { "Cer-Client": identifier }),
          ...(this.#token !== undefined && { Authorization: `Bearer ${this.#token}` }),
        },
        redirect: "manual",
        cache: "no-store",
        signal: AbortSignal.any(signal ? [signal, silence.signal] : [silence.signal]),
      }).catch(lost);
      const total = Number(response.headers.get("Content-Length"));
      const reader = response.body?.getReader();
      const chunks: Bytes[] = [];
      let done = 0;
      for (;;) {
        allow(SILENT_MS);
        const chunk = (await reader?.read().catch(lost))?.value;
        if (!chunk) {
          return [response, new Uint8Array(await new Blob(chunks).arrayBuffer())];
        }
        chunks.push(chunk);
        done += chunk.length;
        if (response.status === 200) {
          onBytes?.(done, total);
        }
      }
    } finally {
      clearTimeout(timer);
    }
  }
}

/** The one spelling of a server's address, under which its keys are kept. */
export function serverUrl(address: string | URL): string {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new CerError("invalid", `\`${String(address)}\` is not an address that starts with https:// or http://`);
  }
  if (url.username || url.password) {
    throw new CerError("invalid", "a server's address has no name or password in it; give a token instead");
  }
  return url.origin + url.pathname.replace(/\/*$/, "/");
}

export function isCount(value: unknown): boolean {
  return Number.isInteger(value) && (value as number) >= 0;
}

export function parse(bytes: Uint8Array): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(new TextDecoder().decode(bytes));
    return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : undefined;
  } catch {
    return undefined;
  }
}

/** For an identifier or the name of a job: 32 random bytes in hexadecimal. */
export function randomName(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
