/** What each test is given: a scratch folder, the command in `CER`, and servers that end with the test. */

import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { test as base, expect } from "@playwright/test";
import type { CerError, ErrorCode, Output } from "cer-client";

import { Relay } from "./relay.js";

const BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];

export const HERE = import.meta.dirname;
export const PAGE = join(HERE, "../dist");
export const TEST_RING = ["--insecure-test-ring", "--log-n", "10"];
export const DEBTS = "<img src=debts>";
/** For `risk.cer`, as a German Excel saves it: Windows-1252, semicolons, decimal commas, and a title. */
export const PEOPLE_CSV = Buffer.from(
  `Applicants;;;\r\n;;;\r\nname;team;age;${DEBTS}\r\nAna;Köln;30;1,5\r\nBo;ops;;-2\r\n`,
  "latin1",
);
export const PEOPLE_SCORES = [1.45, 0.2];

function command(): string {
  if (!process.env.CER) {
    throw new Error("the tests need the command: run tools/test-web, or name it in CER");
  }
  return resolve(process.env.CER);
}

export class Desk {
  readonly folder = mkdtempSync(join(tmpdir(), "cer-web-"));
  readonly #relays: Relay[] = [];
  readonly #servers = new Set<ChildProcess>();

  path(name: string): string {
    return join(this.folder, name);
  }

  read(name: string): Buffer<ArrayBuffer> {
    return readFileSync(this.path(name));
  }

  cer(...words: string[]): string {
    return execFileSync(command(), words, { cwd: this.folder, encoding: "utf8", stdio: "pipe" });
  }

  /** One of `programs`, into the folder `bundle`. Gives its `client.json`. */
  compile(program: string, ...flags: string[]): Buffer {
    this.cer("compile", join(HERE, "programs", `${program}.cer`), "-o", "bundle", ...flags);
    return this.read("bundle/client.json");
  }

  /** Starts `cer serve` on the bundle, behind a relay whose address outlives it. */
  async serve(...flags: string[]): Promise<Relay> {
    const relay = await Relay.start(await this.start(...flags));
    this.#relays.push(relay);
    return relay;
  }

  /** Gives the server's own address. */
  async start(...flags: string[]): Promise<string> {
    const own = ["serve", "bundle", "--listen", "127.0.0.1:0", "--device", "cpu"];
    const state = flags.includes("--state") ? [] : ["--state", "state"];
    const server = spawn(command(), [...own, ...state, ...flags], {
      cwd: this.folder,
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.#servers.add(server);
    let log = "";
    server.stderr.on("data", (chunk: Buffer) => (log += chunk.toString()));
    for await (const line of createInterface(server.stdout)) {
      return line.replace("listening on ", "");
    }
    throw new Error(`the server did not start: ${log}`);
  }

  async killServers(): Promise<void> {
    for (const server of this.#servers) {
      if (server.kill("SIGKILL")) {
        await once(server, "exit");
      }
    }
    this.#servers.clear();
  }

  async clear(): Promise<void> {
    await this.killServers();
    for (const relay of this.#relays) {
      relay.close();
    }
    rmSync(this.folder, { recursive: true });
  }
}

export const test = base.extend<{ desk: Desk }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  desk: async ({}, use) => {
    const desk = new Desk();
    await use(desk);
    await desk.clear();
  },
});

export function chromium(): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = BROWSERS.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  const path = process.env.CHROMIUM ?? found;
  if (!path) {
    throw new Error("the tests need Chromium: run tools/install-deps, or name it in CHROMIUM");
  }
  return path;
}

/** Each value is within the output's own promise, or is NaN where that is expected. */
export function expectValues(output: Output | undefined, expected: number[]): void {
  const within = output?.within ?? 0;
  const near = (value: number, at: number) =>
    Math.abs(value - (expected[at] ?? NaN)) <= within ? expected[at] : value;
  expect(Array.from(output?.data ?? [], near)).toEqual(expected);
}

export async function expectRefusal(call: Promise<unknown>, code: ErrorCode, words: string): Promise<void> {
  const expected: Partial<Record<keyof CerError, unknown>> = { code, message: expect.stringContaining(words) };
  await expect(call).rejects.toMatchObject(expected);
}
