/** Shows an answer, and what travelled for it. Nothing here may load anything, since the server would see that. */

import { toCsv, type Answer, type Flag, type Traffic } from "../lib/browser.js";
import { tableOf, type Figure, type Table } from "../lib/table.js";
import { find, listFacts, make, save } from "./dom.js";
import { counted, figure, listed, sentence, size } from "./words.js";

const MOST_ROWS = 200;
const MOST_COLUMNS = 50;
const MOST_REASONS = 8;

/** Hides the last one, if there is none. */
export function showAnswer(answer?: Answer): void {
  find("results").hidden = !answer;
  find("traffic").hidden = !answer;
  if (!answer) {
    return;
  }
  const table = tableOf(answer);
  find("flags").replaceChildren(...(answer.flags.length > 0 ? [flagNotice(answer.flags)] : []));
  find("table").replaceChildren(draw(table));
  const isCut = table.height > MOST_ROWS || table.width > MOST_COLUMNS;
  const cut = `Only the start is shown; the download has all ${counted(table.height, "row")} and ${counted(table.width, "column")}.`;
  const bounds = Object.values(answer.outputs).map(({ name, within }) => `${name} is within ${within}`);
  const promises = answer.warnings.length > 0 ? answer.warnings.map(sentence) : [`Precision: ${listed(bounds)}`];
  find("precision").textContent = promises.join(". ") + (isCut ? `. ${cut}` : ".");
  // The byte-order mark tells Excel that the file is UTF-8.
  find("download").onclick = () => save("results.csv", new Blob(["\ufeff", toCsv(answer)], { type: "text/csv" }));
  showTraffic(answer.traffic);
  find("results-title").focus();
}

function draw(table: Table): HTMLElement {
  const width = Math.min(table.width, MOST_COLUMNS);
  const headings = [table.corner, ...Array.from({ length: width }, (_, column) => table.heading(column))];
  const cell = ({ value, within }: Figure) =>
    Number.isNaN(value) ? make("td", { className: "bad" }, "flagged") : make("td", {}, figure(value, within));
  const rows = Array.from({ length: Math.min(table.height, MOST_ROWS) }, (_, at) => {
    const { label, figures } = table.row(at);
    return make("tr", {}, make("th", { scope: "row" }, label), ...figures.slice(0, width).map(cell));
  });
  const head = make("tr", {}, ...headings.map((heading) => make("th", { scope: "col" }, heading)));
  return make("table", {}, make("thead", {}, head), make("tbody", {}, ...rows));
}

function flagNotice(flags: Flag[]): HTMLElement {
  const reasons = [...new Set(flags.map((flag) => flag.reason))].slice(0, MOST_REASONS);
  const items = reasons.map((reason) => {
    const samples = new Set(flags.flatMap((flag) => (flag.reason === reason ? (flag.sample ?? []) : [])));
    const place = `${samples.size === 1 ? "Sample" : "Samples"} ${listed([...samples].map(String))}: `;
    return make("li", {}, samples.size > 0 ? place + reason : sentence(reason));
  });
  return make(
    "div",
    { className: "notice bad", role: "alert" },
    make("b", {}, "Some results cannot be trusted, and are left out."),
    make("ul", {}, ...items),
    "Do not tell the server, not even by sending them again: that can help it to find your key.",
  );
}

function showTraffic({ keyBytes, ciphertexts, publicInputs, resultBytes }: Traffic): void {
  // The file starts with a plain header, of names and shapes.
  const middle = ciphertexts.subarray(ciphertexts.length / 2).subarray(0, 16);
  const hex = Array.from(middle, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const open = new TextDecoder().decode(publicInputs.subarray(0, 200)) + (publicInputs.length > 200 ? "…" : "");
  listFacts("sent", [
    ["Evaluation keys", keyBytes > 0 ? size(keyBytes) : "nothing, since the server had them"],
    ["Encrypted data", size(ciphertexts.length), make("code", {}, `… ${hex} …`)],
    ["Unencrypted data", ...(open ? [size(publicInputs.length), make("code", {}, open)] : ["none"])],
    ["Also visible", "the number of samples, and that these queries come from one client"],
    ["Received", `${size(resultBytes)}, encrypted`],
  ]);
  find("save-sent").onclick = () => save("query.ct", new Blob([ciphertexts]));
}
