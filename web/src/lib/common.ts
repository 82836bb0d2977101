/** What the package exports on every platform. */

export type { Client, ClientOptions, EncryptOptions, KeygenOptions } from "./client.js";
export type { Answer, Connection, ConnectOptions, KeyInfo, Traffic } from "./connection.js";
export { CerError, FlaggedError, type ErrorCode } from "./errors.js";
export { memoryStore, type KeyStore, type StoredKeys } from "./store.js";
export { toCsv } from "./table.js";
export type * from "./types.js";
