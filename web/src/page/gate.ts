/** Finds the server, and asks for what it takes to connect: an address, a token, or leave to use a test ring. */

import { CerError, connect, type Connection } from "../lib/browser.js";
import { serverUrl } from "../lib/server.js";
import { find, say } from "./dom.js";
import { sentence } from "./words.js";

const address = find("address", HTMLInputElement);
const token = find("token", HTMLInputElement);
const insecure = find("insecure", HTMLInputElement);
const gate = find("gate", HTMLFormElement);

/** Where `cer serve --page` would be. */
export const OWN = serverUrl(new URL(".", location.href));
const PINNED = document.querySelector<HTMLMetaElement>('meta[name="cer-server"]')?.content ?? "";
const LAST = `cer server of ${OWN}`;

export const canChange = PINNED === "";

/** A browser that blocks storage throws at any use of it, and then the user is only asked again. */
function recall(storage: "localStorage" | "sessionStorage", name: string, value?: string): string | undefined {
  try {
    if (value !== undefined) {
      window[storage].setItem(name, value);
    }
    return window[storage].getItem(name) ?? undefined;
  } catch {
    return value;
  }
}

/** What the form's token and checkbox are for. Another address empties both. */
let asked: string | undefined;

function askFor(url: string | undefined): void {
  asked = url;
  token.value = "";
  insecure.checked = false;
  find("token-box").hidden = true;
  find("insecure-box").hidden = true;
  find("token-server").textContent = url ?? "";
  say("gate-error");
}

/** Gives a connection, or else leaves the form asking for what is missing. */
async function attempt(isGuess: boolean): Promise<Connection | undefined> {
  let given: string | undefined;
  let next: HTMLElement = address;
  try {
    const url = serverUrl(address.value.trim());
    if (url !== asked) {
      askFor(url);
    }
    const tokenName = `cer token for ${url}`;
    given = token.value.trim() || recall("sessionStorage", tokenName) || undefined;
    const connection = await connect(url, { token: given, insecureTestRing: insecure.checked });
    recall("sessionStorage", tokenName, given ?? "");
    recall("localStorage", LAST, url);
    return connection;
  } catch (error) {
    const code = error instanceof CerError ? error.code : undefined;
    if (code === "unauthorized") {
      find("token-box").hidden = false;
      say("gate-error", given === undefined ? "" : `That token is not accepted. ${sentence(error)}`);
      next = token;
    } else if (code === "insecure") {
      find("insecure-box").hidden = false;
      say("gate-error", "This model was compiled for tests, and its encryption can be broken. It protects nothing.");
      next = insecure;
    } else if (isGuess && (code === "server" || code === "unreachable")) {
      // The page is on a site that is no server.
      address.value = "";
    } else {
      const isForeign = code === "unreachable" && asked !== undefined && new URL(asked).origin !== location.origin;
      const help = isForeign ? `\nIf it is running, it must be started with --allow-origin ${location.origin}` : "";
      say("gate-error", sentence(error) + help);
    }
  }
  show(next);
  return undefined;
}

function show(focused: HTMLElement): void {
  find("loading").hidden = true;
  gate.hidden = false;
  focused.focus();
}

/** `url` is tried first. With `null`, the user is asked. */
export async function enter(url?: string | null): Promise<Connection> {
  const last = recall("localStorage", LAST);
  // Anyone can write a link, so its address is only proposed, unless the user has connected to it before.
  const linked = new URLSearchParams(location.search).get("server");
  const isProposed = canChange && url === undefined && linked !== null && !isSame(linked, last);
  address.value = PINNED || (isProposed ? linked : (url ?? last ?? OWN));
  address.readOnly = !canChange;
  address.oninput = () => askFor(undefined);

  let connection: Connection | undefined;
  if (isProposed || url === null) {
    show(address);
  } else {
    connection = await attempt(canChange && url === undefined && last === undefined);
  }
  while (!connection) {
    await new Promise((resolve) => gate.addEventListener("submit", resolve, { once: true }));
    say("loading", "Connecting…");
    connection = await attempt(false);
  }
  askFor(undefined);
  find("loading").hidden = true;
  gate.hidden = true;
  return connection;
}

function isSame(one: string, other: string | undefined): boolean {
  return one === other || `${one}/` === other;
}

gate.addEventListener("submit", (event) => event.preventDefault());
