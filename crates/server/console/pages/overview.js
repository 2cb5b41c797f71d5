import { html } from "../vendor/preact.js";
import { Assertions } from "../components/assertions.js";
import { FirstSteps } from "../components/first-steps.js";
import { FlowGraph } from "../components/flow-graph.js";
import { HealthBadge, healthOf } from "../components/health.js";
import { Card, Figures, PageHeader } from "../components/layout.js";
import { DeadLetterCount, StartOrStop } from "../components/pipeline-controls.js";
import { Problems } from "../components/problems.js";
import { createListChoices, SearchableList } from "../components/searchable-list.js";
import { Loaded } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, count, perSecond } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { createRateMeter } from "../lib/rates.js";
import { link } from "../lib/route.js";
import { aged, assertionsOf, total, totalLag, withLag } from "../lib/status.js";
import { Pipeline } from "./pipeline.js";

const REFRESH_MS = 2000;
const LAG_REFRESH_MS = 5000;
const PAGE_PIPELINES = 15;
const measureRates = createRateMeter();
const choices = createListChoices();

const isTroubled = (pipeline) => ["warning", "bad"].includes(healthOf(pipeline).tone);
const isRunning = (pipeline) => pipeline.state === "running";
const FILTERS = [
  ["In trouble", isTroubled],
  ["Running", isRunning],
  ["Stopped", (pipeline) => !isRunning(pipeline)],
  ["With dead letters", (pipeline) => pipeline.dead_letters > 0],
];

async function load(signal) {
  const [status, graph] = await Promise.all([api.status(signal), api.graph(signal)]);
  return { status, graph, rates: measureRates(status) };
}

function summary({ pipelines }, rates) {
  const troubled = pipelines.filter(isTroubled).length;
  const deadLetters = total(pipelines.map((pipeline) => pipeline.dead_letters));
  return [
    troubled
      ? { label: "Pipelines in trouble", value: `${troubled} of ${pipelines.length}`, tone: "bad" }
      : { label: "Pipelines running", value: `${pipelines.filter(isRunning).length} of ${pipelines.length}` },
    { label: "Records", value: perSecond(total([...rates.values()])) },
    { label: "Lag in records", value: totalLag(pipelines) },
    { label: "Dead letters", value: count(deadLetters), tone: deadLetters ? "warning" : "" },
  ];
}

function Pipelines({ status, rates, onChange }) {
  const toggle = (pipeline) => html`<${StartOrStop} pipeline=${pipeline} onDone=${onChange} />`;
  const deadLetters = (_number, pipeline) => html`<${DeadLetterCount} pipeline=${pipeline} />`;
  const figure = (title, sortBy, show) => ({ title, class: "number", sortBy, cell: (item) => show(sortBy(item), item) });
  const columns = [
    { title: "Pipeline", sortBy: (pipeline) => pipeline.name, cell: ({ name }) => html`<a href=${link("overview", name)}><strong>${name}</strong></a>` },
    { title: "State", sortBy: (pipeline) => pipeline.health, cell: (pipeline) => html`<${HealthBadge} pipeline=${pipeline} />` },
    figure("Records", (pipeline) => pipeline.records, count),
    figure("Rate", (pipeline) => rates.get(pipeline.name), perSecond),
    figure("Lag", (pipeline) => pipeline.lag_records, count),
    figure("Last commit", (pipeline) => pipeline.last_commit_ms, (ms) => ago(ms, status.now_ms)),
    figure("Dead letters", (pipeline) => pipeline.dead_letters, deadLetters),
    { title: html`<span class="unseen">Action</span>`, class: "number pinned", cell: toggle },
  ];
  return html`<${Card} title="Pipelines">
    <${SearchableList} label="Pipelines" columns=${columns} items=${status.pipelines} filters=${FILTERS} choices=${choices} pageSize=${PAGE_PIPELINES} />
  <//>`;
}

function WholeLake() {
  const state = useLoad(load, [], REFRESH_MS);
  // Brokers are asked apart, so that one that is down holds up only the lag.
  const lags = useLoad(api.pipelinesWithLag, [], LAG_REFRESH_MS);

  function page({ graph, ...read }) {
    if (graph.nodes.length === 0) return html`<${FirstSteps} title="No pipelines yet" />`;
    const status = aged(withLag(read.status, lags.staleMs == null ? lags.data : []), state.staleMs);
    const rates = state.staleMs == null ? read.rates : new Map();
    const assertions = assertionsOf(status);
    // An assertion comes before the views that it holds back, and so heads their notice.
    const stored = [...status.tables, ...assertions, ...status.views].map((item) => ({ ...item, notes: [] }));
    return html`
      <${Figures} figures=${summary(status, rates)} />
      <${Problems} of=${[...status.pipelines, ...stored]} now=${status.now_ms} />
      ${status.pipelines.length > 0 && html`<${Pipelines} status=${status} rates=${rates} onChange=${state.reload} />`}
      ${assertions.length > 0 && html`<${Assertions} assertions=${assertions} now=${status.now_ms} />`}
      <${Card} title="Flow"><${FlowGraph} graph=${graph} status=${status} rates=${rates} /><//>
    `;
  }

  return html`<${PageHeader} title="Overview" /><${Loaded} state=${state}>${page}<//>`;
}

export const Overview = ({ parts: [name] }) => (name ? html`<${Pipeline} name=${name} />` : html`<${WholeLake} />`);
