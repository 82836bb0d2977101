/** Stands between a client and the real server: it records each request, and spoils those that a test asks it to. */

import { once } from "node:events";
import { createServer, request, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

export interface Seen {
  /** The method and the path, with `JOB` for a job's name. */
  line: string;
  headers: IncomingMessage["headers"];
  body: Buffer;
}

export type Fault =
  /** Half of the body reaches the server, and both connections then drop. */
  | "cut"
  /** The server answers, and the client never hears it. */
  | "lose the answer"
  | { status: number; headers?: Record<string, string> }
  /** Runs before the request is passed on. */
  | (() => Promise<void> | void);

export async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export class Relay {
  url = "";
  seen: Seen[] = [];
  readonly #faults: { line: string; fault: Fault | undefined }[] = [];
  readonly #server = createServer((from, to) => void this.#pass(from, to).catch(() => to.destroy()));

  private constructor(public target: string) {}

  static async start(target: string): Promise<Relay> {
    const relay = new Relay(target);
    relay.url = await listen(relay.#server);
    return relay;
  }

  get lines(): string[] {
    return this.seen.map(({ line }) => line);
  }

  /** The faults that no request has met yet. */
  get unused(): number {
    return this.#faults.length;
  }

  /** The next requests of this kind each meet one of these. `undefined` lets one pass. */
  spoil(line: string, ...faults: (Fault | undefined)[]): void {
    this.#faults.push(...faults.map((fault) => ({ line, fault })));
  }

  close(): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #pass(from: IncomingMessage, to: ServerResponse): Promise<void> {
    const { method = "", url = "", headers } = from;
    const line = `${method} ${url.replace(/\?.*/, "").replace(/jobs\/.*/, "jobs/JOB")}`;
    const body = await buffer(from);
    this.seen.push({ line, headers, body });
    const at = this.#faults.findIndex((own) => own.line === line);
    const fault = at < 0 ? undefined : this.#faults.splice(at, 1)[0]?.fault;
    if (typeof fault === "object") {
      to.writeHead(fault.status, fault.headers).end(JSON.stringify({ error: "not now" }));
      return;
    }
    if (typeof fault === "function") {
      await fault();
    }

    const onward = request(this.target + url, { method, headers, agent: false });
    const answered = once(onward, "response") as Promise<[IncomingMessage]>;
    if (fault === "cut") {
      onward.write(body.subarray(0, body.length / 2), () => onward.destroy());
    } else {
      onward.end(body);
    }
    const [answer] = await answered;
    const bytes = await buffer(answer);
    if (fault === "lose the answer") {
      to.destroy();
    } else {
      to.writeHead(answer.statusCode ?? 500, answer.headers).end(bytes);
    }
  }
}
