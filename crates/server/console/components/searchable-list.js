import { html } from "../vendor/preact.js";
import { count } from "../lib/format.js";
import { useStore } from "../lib/hooks.js";
import { createStore } from "../lib/store.js";
import { Pager, Select } from "./controls.js";
import { List } from "./layout.js";

/** A list's search, filter, order and page. It outlives the list, so that Back finds it as it was. */
export const createListChoices = () => createStore({ search: "", filter: 0, sort: 0, descending: false, first: 0 });

/** Unknown values come last in both directions. */
function comparing(valueOf, descending) {
  return (first, second) => {
    const [a, b] = [valueOf(first), valueOf(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b) * (descending ? -1 : 1);
  };
}

/** A `List` of named items. A column with `sortBy(item)` sorts, and `filters` are pairs of a title and a test. */
export function SearchableList({ label, columns, items, filters, choices, pageSize = Infinity }) {
  const chosen = useStore(choices);
  const choose = (change) => choices.set({ ...choices.get(), first: 0, ...change });
  const tests = [["All", () => true], ...filters];
  const words = chosen.search.toLowerCase().split(/\s+/);
  const found = items
    .filter((item) => tests[chosen.filter][1](item) && words.every((word) => item.name.toLowerCase().includes(word)))
    .sort(comparing(columns[chosen.sort].sortBy, chosen.descending));
  const first = chosen.first < found.length ? chosen.first : 0;

  function sortable(column, index) {
    if (!column.sortBy) return column;
    const isSorted = index === chosen.sort;
    const descending = isSorted ? !chosen.descending : column.class === "number";
    return {
      ...column,
      title: html`<button class="quiet" onClick=${() => choose({ sort: index, descending })}>${column.title}</button>`,
      order: isSorted ? (chosen.descending ? "descending" : "ascending") : undefined,
    };
  }

  return html`
    <div class="toolbar">
      <input
        type="search"
        aria-label="Search ${label.toLowerCase()}"
        placeholder="Search"
        value=${chosen.search}
        onInput=${(event) => choose({ search: event.target.value })}
      />
      <${Select} label="Show" options=${tests.map(([title], index) => [index, title])} value=${chosen.filter} onChange=${(filter) => choose({ filter })} />
      ${found.length < items.length && html`<span class="muted">${count(found.length)} of ${count(items.length)} match</span>`}
    </div>
    <${List} label=${label} columns=${columns.map(sortable)} items=${found.slice(first, first + pageSize)} keyOf=${(item) => item.name} />
    <${Pager} first=${first} size=${pageSize} total=${found.length} onChange=${(to) => choose({ first: to })} />
  `;
}
