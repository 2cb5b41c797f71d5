import { Chart as Painter } from "../vendor/chart.js";
import { html, useEffect, useRef } from "../vendor/preact.js";
import { compact, instant, measure } from "../lib/format.js";
import { barTicks, timeTicks } from "../lib/plot.js";
import { theme } from "./theme-button.js";

const COLOURS = ["#2b8fd6", "#e8912d", "#2fa884", "#9a72e0", "#e0607e", "#8a9a2f", "#33b5c9", "#b07a55", "#7d8ba1", "#d069c3"];
const GRID = "#8090a026";
const PIXELS_A_TICK = 90;

function horizontalScale({ axis, series }, chart) {
  const common = { grid: { display: false }, ticks: { maxRotation: 0 } };
  if (axis === "category") return { ...common, type: "category", ticks: { maxRotation: 45 } };
  if (axis === "number") return { ...common, type: "linear", bounds: "data" };
  const times = [...new Set(series.flatMap(({ points }) => points.map((point) => point.x)))].sort((a, b) => a - b);
  const [first, last] = [times[0], times.at(-1)];
  const halfABar = (last - first) / (times.length - 1) / 2;
  const margin = first === last ? 60_000 : chart === "bar" ? halfABar : 0;
  function ticksOf(scale) {
    const limit = Math.max(3, scale.chart.width / PIXELS_A_TICK);
    return chart === "bar" ? barTicks(times, limit) : timeTicks(scale.min, scale.max, limit);
  }
  return {
    ...common,
    type: "linear",
    offset: false,
    min: first - margin,
    max: last + margin,
    afterBuildTicks: (scale) => Object.assign(scale, { ticks: ticksOf(scale) }),
    afterTickToLabelConversion: (scale) => Object.assign(scale, { ticks: ticksOf(scale) }),
  };
}

function dataset({ label, points }, index, chart) {
  const colour = COLOURS[index % COLOURS.length];
  return {
    label,
    data: points,
    borderColor: colour,
    backgroundColor: chart === "area" ? `${colour}30` : colour,
    borderWidth: chart === "bar" ? 0 : 2,
    borderRadius: 2,
    maxBarThickness: 64,
    fill: chart === "area",
    pointRadius: points.length > 20 ? 0 : 2,
  };
}

function configure(plot, chart, unit) {
  const x = horizontalScale(plot, chart);
  const callbacks = {
    label: (item) => `${item.dataset.label}: ${(unit ?? measure)(item.parsed.y)}`,
    ...(plot.axis === "time" && { title: ([item]) => `${instant(item.parsed.x)} UTC` }),
  };
  const isWhole = plot.series.every(({ points }) => points.every((point) => Number.isInteger(point.y ?? 0)));
  const ticks = { maxTicksLimit: 6, callback: (value) => (unit ?? compact)(value), ...(isWhole && { precision: 0 }) };
  return {
    data: {
      labels: plot.axis === "category" ? [...(plot.places ?? [])] : [],
      datasets: plot.series.map((series, index) => dataset(series, index, chart)),
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", axis: "x", intersect: false },
      scales: { x, y: { beginAtZero: true, grid: { color: GRID }, border: { display: false }, ticks } },
      plugins: {
        legend: { display: plot.series.length > 1, position: "bottom", labels: { boxWidth: 10, boxHeight: 10 } },
        tooltip: { callbacks },
      },
    },
  };
}

/** Draws what `toPlot` returns as a "line", "area" or "bar" chart. `unit` formats its values. */
export function Chart({ plot, chart, label, unit }) {
  const canvas = useRef();
  const painter = useRef();
  const type = chart === "bar" ? "bar" : "line";

  useEffect(() => {
    painter.current = new Painter(canvas.current, { type });
    return () => painter.current.destroy();
  }, [type]);

  useEffect(() => {
    function paint() {
      const { color, fontFamily } = getComputedStyle(canvas.current);
      Painter.defaults.color = color;
      Painter.defaults.font.family = fontFamily;
      const { data, options } = configure(plot, chart, unit);
      // A series that was switched off in the legend stays off when the data is refreshed.
      const hidden = painter.current.legend.legendItems.filter((item) => item.hidden).map((item) => item.text);
      data.datasets.forEach((set) => Object.assign(set, { hidden: hidden.includes(set.label) }));
      Object.assign(painter.current, { data, options }).update();
    }
    paint();
    return theme.subscribe(paint);
  }, [plot, chart, unit]);

  return html`<div class="chart"><canvas ref=${canvas} role="img" aria-label=${label}></canvas></div>`;
}
