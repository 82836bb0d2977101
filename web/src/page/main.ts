/** The page: connects, builds its form from `client.json`, and runs queries. */

import { CerError, FlaggedError, type Answer, type Connection, type Data, type Progress } from "../lib/browser.js";
import { messageOf } from "../lib/errors.js";
import { find, make, say } from "./dom.js";
import { Mistake, type Way } from "./fields.js";
import { canChange, enter, OWN } from "./gate.js";
import { inputForm } from "./inputs.js";
import { showKeys } from "./keys.js";
import { showProgress } from "./progress.js";
import { showAnswer } from "./results.js";
import { listed, sentence } from "./words.js";

/** The form stays as the user filled it, for as long as the server asks for the same inputs. */
let form: { shape: string; ways: [string, Way<Data>][] } = { shape: "", ways: [] };

/** `url` is as for `enter`. */
async function start(url?: string | null): Promise<void> {
  for (const id of ["connected", "desk", "trust-own", "trust-other", "warnings"]) {
    find(id).hidden = true;
  }
  const connection = await enter(url);
  showServer(connection);
  showForm(connection);
  await showKeys(connection);

  const restart = async (next: string | null) => {
    await connection.close();
    await start(next);
  };
  find("change").onclick = () => void restart(null);
  find("ask").onsubmit = (event) => {
    event.preventDefault();
    void ask(connection, () => restart(connection.url));
  };
  find("desk").hidden = false;
}

function showServer({ url, model }: Connection): void {
  const isOwn = new URL(url).origin === location.origin;
  find("server").textContent = url;
  find("host").textContent = location.origin;
  // The policy under which `cer serve` sends the page lets it reach no other server.
  find("change").hidden = !canChange || url === OWN;
  const insecure = model.secure
    ? []
    : ["This model is for tests: its encryption can be broken. Enter nothing private."];
  const warnings = [...insecure, ...model.warnings.map(sentence)];
  find("warnings").replaceChildren(...warnings.map((text) => make("p", { className: "notice bad" }, text)));
  for (const id of ["connected", "warnings", isOwn ? "trust-own" : "trust-other"]) {
    find(id).hidden = false;
  }
}

function showForm({ url, inputs, model }: Connection): void {
  const shape = JSON.stringify([url, inputs]);
  if (shape !== form.shape) {
    form = { shape, ways: inputs.map((input, at) => [input.name, inputForm(input, `input-${at}`)]) };
    find("inputs").replaceChildren(...form.ways.map(([, way]) => way.element));
  }
  find("gives").textContent = `You will get: ${listed(model.outputs.map((output) => output.name))}.`;
  say("error");
  showAnswer();
}

function setBusy(isBusy: boolean): void {
  for (const id of ["send", "forget", "change"]) {
    find(id, HTMLButtonElement).disabled = isBusy;
  }
  find("cancel").hidden = !isBusy;
  find(isBusy ? "cancel" : "send").focus();
  // A page that is left cannot take its job off the server.
  window.onbeforeunload = isBusy ? (event) => event.preventDefault() : null;
  showProgress();
}

async function ask(connection: Connection, reconnect: () => Promise<void>): Promise<void> {
  say("error");
  showAnswer();
  document.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  const stop = new AbortController();
  find("cancel").onclick = () => stop.abort();

  // The keys are shown as soon as they are made. Reading them again after decryption could start a worker, which the
  // server would see.
  let keysShown: Promise<void> | undefined;
  let caution = "";
  const onProgress = (progress: Progress) => {
    showProgress(progress);
    if (progress.stage === "encrypting") {
      keysShown ??= showKeys(connection);
    } else if (progress.stage === "decrypting") {
      caution = "\nDelete your keys before you send again: a server that learns of this can work them out.";
    }
  };

  let answer: Answer | undefined;
  let fault: unknown;
  setBusy(true);
  try {
    const inputs = Object.fromEntries(form.ways.map(([name, way]) => [name, way.read()]));
    answer = await connection.query(inputs, { onProgress, signal: stop.signal });
  } catch (error) {
    answer = error instanceof FlaggedError ? (error as FlaggedError<Answer>).result : undefined;
    fault = form.ways.map(([, way]) => way.blame?.(messageOf(error))).find(Boolean) ?? error;
  }
  setBusy(false);

  const code = fault instanceof CerError ? fault.code : undefined;
  if (answer) {
    showAnswer(answer);
  } else if (stop.signal.aborted) {
    say("error", "Cancelled.");
  } else if (code === "changed") {
    await reconnect();
    say("error", "The server's model has changed, so nothing was sent. See your keys below.");
  } else if (code === "unauthorized") {
    await reconnect();
  } else {
    say("error", sentence(fault) + caution);
  }
  if (fault instanceof Mistake) {
    fault.control.ariaInvalid = "true";
    fault.control.focus();
  }
}

await start();
