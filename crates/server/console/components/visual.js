// A query's result in the form that the user chose, for the workbench and for dashboards.
import { html, useMemo } from "../vendor/preact.js";
import { count, counted, measure } from "../lib/format.js";
import { completeSpec, MAX_SERIES, toPlot } from "../lib/plot.js";
import { isNumber, isNumeric, toDouble, toText } from "../lib/values.js";
import { Chart } from "./chart.js";
import { Select } from "./controls.js";
import { Rows } from "./rows.js";

export const FORMS = [
  ["table", "Table"],
  ["line", "Line chart"],
  ["area", "Area chart"],
  ["bar", "Bar chart"],
  ["number", "Number"],
];

const Hint = ({ children }) => html`<p class="muted hint">${children}</p>`;

function BigNumber({ result: { columns, rows }, spec }) {
  const name = spec.y?.find((y) => y in rows[0]) ?? (columns.find(isNumeric) ?? columns[0]).name;
  const value = rows[0][name];
  const isShort = isNumber(value) && Math.abs(toDouble(value)) < 1e13;
  return html`
    <p class="big-number" title=${toText(value)}>${value == null || isShort ? measure(toDouble(value)) : toText(value)}</p>
    ${rows.length > 1 && html`<${Hint}>This is ${name} in the first of ${count(rows.length)} rows.<//>`}
  `;
}

function ResultChart({ result, spec }) {
  const complete = completeSpec(result.columns, spec);
  const plot = useMemo(() => toPlot(result, complete), [result, JSON.stringify(complete)]);
  if (complete.y.length === 0) return html`<${Hint}>A chart needs a column of numbers. Add one, such as count(*).<//>`;
  if (plot.series.length === 0) return html`<${Hint}>No row has a value in ${complete.x}.<//>`;
  const used = [complete.x, complete.series, ...complete.y];
  const undrawn = result.columns.filter(isNumeric).map(({ name }) => name).filter((name) => !used.includes(name));
  return html`
    <${Chart} plot=${plot} chart=${complete.chart} label="Chart of ${complete.y.join(", ")} by ${complete.x}" />
    ${plot.omitted.length > 0 &&
    html`<${Hint}>Only ${MAX_SERIES} of ${count(MAX_SERIES + plot.omitted.length)} series are drawn, up to ${plot.series.at(-1).label}.<//>`}
    ${undrawn.length > 0 && html`<${Hint}>Not drawn: ${undrawn.join(", ")}.<//>`}
    ${plot.unplaced > 0 && html`<${Hint}>Not drawn: ${counted(plot.unplaced, "row")} with no ${complete.x}.<//>`}
    ${plot.repeats && html`<${Hint}>Several rows share one ${complete.x}, so they overlap. Group by it to add them up.<//>`}
  `;
}

export function Visual({ result, spec }) {
  if (!spec.chart || spec.chart === "table") return html`<${Rows} result=${result} />`;
  if (result.rows.length === 0) return html`<${Hint}>The query returns no rows yet.<//>`;
  return html`<${spec.chart === "number" ? BigNumber : ResultChart} result=${result} spec=${spec} />`;
}

export function AxisControls({ columns, spec, onChange }) {
  if (spec.chart === "table" || spec.chart === "number") return null;
  const complete = completeSpec(columns, spec);
  const change = (chosen) => onChange({ ...complete, ...chosen });
  const options = (list) => list.map(({ name }) => [name, name]);
  const values = [[null, "All numbers"], ...options(columns.filter(isNumeric))];
  return html`<div class="toolbar">
    <${Select} label="Across" options=${options(columns)} value=${complete.x} onChange=${(x) => change({ x, y: [] })} />
    <${Select}
      label="Value"
      options=${values}
      value=${complete.y.length === 1 ? complete.y[0] : null}
      onChange=${(y) => change({ y: y ? [y] : [] })}
    />
    <${Select}
      label="Split by"
      options=${[[null, "Nothing"], ...options(columns)]}
      value=${complete.series}
      onChange=${(series) => change({ series })}
    />
  </div>`;
}
