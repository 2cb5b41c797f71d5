import { html, useState } from "../vendor/preact.js";
import { isNumeric, parseExact, toText } from "../lib/values.js";
import { Pager } from "./controls.js";
import { List } from "./layout.js";

const PAGE_ROWS = 100;

function prettyIfJson(text) {
  try {
    const value = parseExact(text);
    return typeof value === "object" ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}

const cell = (value) => (value == null ? html`<span class="null">NULL</span>` : html`<bdi>${toText(value)}</bdi>`);

/** A result as a table. A lone document, such as DESCRIBE returns, is laid out for reading. */
export function Rows({ result: { columns, rows } }) {
  const [wanted, setFirst] = useState(0);
  const first = wanted < rows.length ? wanted : 0;
  const lone = rows.length === 1 && columns.length === 1 && rows[0][columns[0].name];
  if (typeof lone === "string" && /^\{|\n/.test(lone)) {
    return html`<pre class="document" tabindex="0">${prettyIfJson(lone)}</pre>`;
  }
  const listed = columns.map((column) => ({
    title: html`<bdi>${column.name}</bdi><small>${column.type}</small>`,
    class: isNumeric(column) ? "number" : "",
    cell: (row) => cell(row[column.name]),
  }));
  return html`<div class="rows">
    <${List} label="Rows" columns=${listed} items=${rows.slice(first, first + PAGE_ROWS)} />
    ${rows.length === 0 && html`<p class="muted padded">No rows.</p>`}
    <${Pager} first=${first} size=${PAGE_ROWS} total=${rows.length} onChange=${setFirst} />
  </div>`;
}
