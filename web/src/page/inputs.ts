/** The form for one input: a file, typed values, or pasted rows. */

import type { Data, InputInfo } from "../lib/browser.js";
import { make } from "./dom.js";
import { Mistake, typed, type Way } from "./fields.js";
import { counted, listed } from "./words.js";

/** `id` starts the identifiers of its elements, since a name from the server must not. */
export function inputForm(input: InputInfo, id: string): Way<Data> {
  const ways: [string, Way<Data>][] = [
    ["Choose a file", chosen(input)],
    ["Paste rows", pasted(input)],
  ];
  if (input.fields.length > 0) {
    ways.unshift(["Type values", typed(input, id)]);
  }
  let current: Way<Data>;
  const select = (way: Way<Data>) => {
    current = way;
    for (const [, own] of ways) {
      own.element.hidden = own !== way;
    }
  };
  const choices = ways.map(([label, way], at) => {
    if (at === 0) {
      select(way);
    }
    const radio = make("input", { type: "radio", name: id, checked: at === 0, onchange: () => select(way) });
    return make("label", { className: "choice" }, radio, label);
  });

  const badge = input.secret
    ? make("span", { className: "badge good" }, "encrypted")
    : make("span", { className: "badge bad" }, "sent unencrypted");
  const element = make(
    "fieldset",
    {},
    make("legend", {}, make("bdi", {}, input.name), " ", badge),
    make("div", { className: "ways" }, ...choices),
    ...ways.map(([, way]) => way.element),
  );
  return { element, read: () => current.read(), blame: (refusal) => current.blame?.(refusal) };
}

function expectation({ shape, columns, lo, hi }: InputInfo): HTMLElement {
  const [length = 1] = shape;
  const sample =
    shape.length > 1
      ? `An array of ${shape.join(" × ")} numbers, or a list of such arrays`
      : `A row of ${counted(length, "value")} for each sample`;
  const detail = columns.length > 0 ? `, with the columns ${listed(columns, 20)}.` : `, from ${lo} to ${hi}.`;
  return make("p", { className: "hint" }, sample + detail);
}

function chosen(input: InputInfo): Way<Data> {
  const picker = make("input", { type: "file" });
  const part = make("input", { type: "text", spellcheck: false, placeholder: "Sheet1!age,height" });
  const more = make(
    "details",
    { className: "hint" },
    make("summary", {}, "Use only a part of the file"),
    make("label", {}, "Sheet, columns or array", part),
  );
  const read = () => {
    const file = picker.files?.[0];
    if (!file) {
      throw new Mistake(`Choose a file for “${input.name}”.`, picker);
    }
    return { file, part: part.value.trim() || undefined };
  };
  const label = make("label", {}, "CSV, Excel, JSON or NumPy file", picker);
  return { element: make("div", {}, label, expectation(input), more), read };
}

function pasted(input: InputInfo): Way<Data> {
  const area = make("textarea", { rows: 5, spellcheck: false, wrap: "off" });
  const read = () => {
    if (area.value.trim() === "") {
      throw new Mistake(`Paste the rows for “${input.name}”.`, area);
    }
    return new File([area.value], /^\s*[[{]/.test(area.value) ? "pasted.json" : "pasted.txt");
  };
  const label = make("label", {}, "Rows from a spreadsheet, or JSON", area);
  return { element: make("div", {}, label, expectation(input)), read };
}
