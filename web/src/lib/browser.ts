/** The package in a browser. */

import { browserStore } from "./browser-store.js";
import { Client, type ClientOptions } from "./client.js";
import { Connection, type ConnectOptions } from "./connection.js";
import type { Spawn } from "./engine.js";
import { serverUrl } from "./server.js";
import type { Reply } from "./steps.js";
import type { KeyStore } from "./store.js";

export * from "./common.js";
export { browserStore };

const spawn: Spawn = (onReply) => {
  // Bundlers know a worker by this very form.
  const worker = new Worker(new URL("./browser-worker.js", import.meta.url), { type: "module" });
  worker.onmessage = (event: MessageEvent<Reply>) => onReply(event.data);
  worker.onerror = (event) => onReply({ kind: "crashed", message: event.message || "the worker did not load" });
  return { post: (request) => worker.postMessage(request), idle: () => undefined, end: () => worker.terminate() };
};

/** From the text or the bytes of a `client.json`. */
export function loadClient(json: string | Uint8Array, options: ClientOptions = {}): Promise<Client> {
  return Client.load(spawn, json, options);
}

/** Unless `keys` says otherwise, each server has its own keys in IndexedDB. */
export async function connect(
  url: string | URL,
  options: ConnectOptions & { keys?: KeyStore } = {},
): Promise<Connection> {
  const address = serverUrl(url);
  return Connection.open(spawn, address, options.keys ?? browserStore(address), options);
}
