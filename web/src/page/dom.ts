/** Makes and finds elements. A string only ever becomes a text node. */

type Tags = HTMLElementTagNameMap;
export type Child = Node | string;

export function make<Tag extends keyof Tags>(
  tag: Tag,
  properties: Partial<Tags[Tag]> = {},
  ...children: Child[]
): Tags[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** One of the elements in `index.html`. */
export function find(id: string): HTMLElement;
export function find<T extends HTMLElement>(id: string, kind: new () => T): T;
export function find(id: string, kind: new () => HTMLElement = HTMLElement): HTMLElement {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) {
    throw new Error(`index.html lacks #${id}`);
  }
  return element;
}

/** Shows the text, or hides the element if there is none. */
export function say(id: string, text = ""): void {
  find(id).textContent = text;
  find(id).hidden = text === "";
}

export function listFacts(id: string, facts: [term: string, ...description: Child[]][]): void {
  find(id).replaceChildren(...facts.flatMap(([term, ...rest]) => [make("dt", {}, term), make("dd", {}, ...rest)]));
}

export function save(name: string, content: Blob): void {
  const href = URL.createObjectURL(content);
  make("a", { href, download: name }).click();
  // The browser reads it some time after the click.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
