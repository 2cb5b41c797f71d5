import { html } from "../vendor/preact.js";
import { ActionButton } from "../components/controls.js";
import { FirstSteps } from "../components/first-steps.js";
import { FlowGraph } from "../components/flow-graph.js";
import { HealthBadge, healthOf } from "../components/health.js";
import { Card, Figures, List, PageHeader } from "../components/layout.js";
import { Loaded, Problems } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, count, perSecond } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { createRateMeter } from "../lib/rates.js";
import { link } from "../lib/route.js";

const REFRESH_MS = 2000;
const measureRates = createRateMeter();

async function load() {
  const [status, graph] = await Promise.all([api.status(), api.graph()]);
  return { status, graph, rates: measureRates(status) };
}

/** The sum of the values that are known, or null if none is. */
const total = (values) => values.reduce((sum, value) => (value == null ? sum : sum + value), null);

function summary({ pipelines }, rates) {
  const troubled = pipelines.filter((pipeline) => ["warning", "bad"].includes(healthOf(pipeline).tone)).length;
  const running = pipelines.filter((pipeline) => pipeline.state === "running").length;
  const deadLetters = total(pipelines.map((pipeline) => pipeline.dead_letters));
  return [
    troubled
      ? { label: "Pipelines in trouble", value: `${troubled} of ${pipelines.length}`, tone: "bad" }
      : { label: "Pipelines running", value: `${running} of ${pipelines.length}` },
    { label: "Records", value: perSecond(total([...rates.values()])) },
    { label: "Lag in records", value: count(total(pipelines.map((pipeline) => pipeline.lag_records))) },
    { label: "Dead letters", value: count(deadLetters), tone: deadLetters ? "warning" : "" },
  ];
}

function Pipelines({ status, rates, onChange }) {
  function toggle({ name, state }) {
    const [title, action] = state === "running" ? ["Stop", api.stop] : ["Start", api.start];
    return html`<${ActionButton} aria-label="${title} ${name}" action=${() => action(name)} onDone=${onChange}>${title}<//>`;
  }
  const deadLetters = ({ name, dead_letters: number }) =>
    number ? html`<a href=${link("dead-letters", name)}>${count(number)}</a>` : "0";
  const columns = [
    { title: "Pipeline", cell: (pipeline) => html`<strong>${pipeline.name}</strong>` },
    { title: "State", cell: (pipeline) => html`<${HealthBadge} pipeline=${pipeline} />` },
    { title: "Records", class: "number", cell: (pipeline) => count(pipeline.records) },
    { title: "Rate", class: "number", cell: (pipeline) => perSecond(rates.get(pipeline.name)) },
    { title: "Lag", class: "number", cell: (pipeline) => count(pipeline.lag_records) },
    { title: "Last commit", class: "number", cell: (pipeline) => ago(pipeline.last_commit_ms, status.now_ms) },
    { title: "Dead letters", class: "number", cell: deadLetters },
    { title: html`<span class="unseen">Action</span>`, class: "number", cell: toggle },
  ];
  return html`<${Card} title="Pipelines">
    <${List} label="Pipelines" columns=${columns} items=${status.pipelines} keyOf=${(pipeline) => pipeline.name} />
  <//>`;
}

export function Overview() {
  const state = useLoad(load, [], REFRESH_MS);

  function page({ status, graph, rates }) {
    if (graph.nodes.length === 0) return html`<${FirstSteps} title="No pipelines yet" />`;
    const everything = [...status.pipelines, ...status.tables, ...status.views];
    return html`
      <${Figures} figures=${summary(status, rates)} />
      ${everything.map((item) => html`<${Problems} of=${{ ...item, notes: [] }} />`)}
      <${Card} title="Flow"><${FlowGraph} graph=${graph} status=${status} rates=${rates} /><//>
      ${status.pipelines.length > 0 && html`<${Pipelines} status=${status} rates=${rates} onChange=${state.reload} />`}
      ${status.pipelines.map((pipeline) => html`<${Problems} of=${{ ...pipeline, last_error: null }} />`)}
    `;
  }

  return html`<${PageHeader} title="Overview" /><${Loaded} state=${state}>${page}<//>`;
}
