import { html } from "../vendor/preact.js";
import { ago, counted, MISSING } from "../lib/format.js";
import { link } from "../lib/route.js";
import { Badge } from "./health.js";
import { Card } from "./layout.js";
import { createListChoices, SearchableList } from "./searchable-list.js";

const PAGE_ASSERTIONS = 10;
const choices = createListChoices();
const FILTERS = [
  ["Failing", (assertion) => assertion.last_error],
  ["Holding views back", (assertion) => assertion.held.length > 0],
];

function heldBack({ assertion: onFailure, held }) {
  if (held.length === 0) return html`<span class="muted">${onFailure === "hold" ? "None now" : "None: it only alarms"}</span>`;
  return html`<p class="remark">${held.map((name, index) => html`${index > 0 && ", "}<a href=${link("tables", name)}>${name}</a>`)}</p>`;
}

/** `assertions` are those of `assertionsOf`. */
export function Assertions({ assertions, now }) {
  const rows = ({ name, rows: number }) => (number ? html`<a href=${link("tables", name, "tail")}>${counted(number, "row")}</a>` : MISSING);
  const columns = [
    { title: "Assertion", sortBy: (it) => it.name, cell: (it) => html`<a href=${link("tables", it.name)}>${it.name}</a>` },
    { title: "State", sortBy: (it) => it.verdict, cell: (it) => html`<${Badge} of=${it.verdict} />` },
    { title: "Fails for", class: "number", sortBy: (it) => it.rows, cell: rows },
    { title: "Views held back", cell: heldBack },
    { title: "Last checked", class: "number", sortBy: (it) => it.checkedMs, cell: (it) => ago(it.checkedMs, now) },
  ];
  return html`<${Card} title="Assertions">
    <${SearchableList} label="Assertions" columns=${columns} items=${assertions} filters=${FILTERS} choices=${choices} pageSize=${PAGE_ASSERTIONS} />
  <//>`;
}
