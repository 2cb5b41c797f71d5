// The console's decisions that need no browser.
import assert from "node:assert/strict";
import { test } from "node:test";
import { toCsv } from "../../crates/server/console/lib/csv.js";
import { newDashboard, replacePanel } from "../../crates/server/console/lib/dashboard.js";
import { ago, bytes, measure } from "../../crates/server/console/lib/format.js";
import { groupTables } from "../../crates/server/console/lib/graph-groups.js";
import { layOut } from "../../crates/server/console/lib/graph-layout.js";
import { barTicks, completeSpec, timeTicks, toPlot } from "../../crates/server/console/lib/plot.js";
import { createRateMeter } from "../../crates/server/console/lib/rates.js";
import { culprit, previewQuery, rewindStatement, versionsQuery, wordAt } from "../../crates/server/console/lib/sql.js";
import { aged, assertionsOf, causes, totalLag, withLag } from "../../crates/server/console/lib/status.js";

const columnsOf = (types) => Object.entries(types).map(([name, type]) => ({ name, type }));

function csvLines(name, values) {
  const csv = toCsv({ columns: [{ name }], rows: values.map((value) => ({ [name]: value })) });
  return csv.slice(1).split("\r\n").slice(0, -1);
}

test("text that a spreadsheet would run is made inert, in headers too", () => {
  assert.deepEqual(csvLines("=h", ["=1+1", " @x", "\t1", "-2", "＝1"]), [
    `"'=h"`,
    `"'=1+1"`,
    `"' @x"`,
    `"'\t1"`,
    `"'-2"`,
    `"'＝1"`,
  ]);
});

test("a CSV keeps negative numbers, and tells NULL from empty text", () => {
  assert.deepEqual(csvLines("a", [-2, null, "", 'x",y', { k: [1] }]), [
    `"a"`,
    "-2",
    "",
    `""`,
    `"x"",y"`,
    `"{""k"":[1]}"`,
  ]);
});

test("names that are not plain are quoted in generated SQL", () => {
  assert.equal(previewQuery("shop.orders"), "SELECT * FROM shop.orders LIMIT 100;");
  assert.equal(previewQuery('Shop.a"; DROP'), 'SELECT * FROM "Shop"."a""; DROP" LIMIT 100;');
  assert.equal(previewQuery("shop.order"), 'SELECT * FROM shop."order" LIMIT 100;');
  assert.equal(previewQuery("glue.shop.orders"), "SELECT * FROM glue.shop.orders LIMIT 100;");
});

test("an error's column counts characters, not UTF-16 units", () => {
  const text = "SELECT 1;\nSELECT '🧊', nope FROM t";
  const { from, to } = wordAt(text, 2, 13);
  assert.equal(text.slice(from, to), "nope");
  assert.deepEqual(wordAt("ab", 9, 9), { from: 2, to: 2 });
});

test("a rate holds steady between commits and is zero when idle", () => {
  const meter = createRateMeter();
  const read = (now, records, commit, health = "flowing") =>
    meter({ now_ms: now, pipelines: [{ name: "p", records, health, last_commit_ms: commit }] }).get("p");
  assert.equal(read(1000, 100, 0), null);
  assert.equal(read(11_000, 600, 10_000), 50);
  assert.equal(read(19_000, 600, 10_000), 50);
  assert.equal(read(21_000, 600, 10_000, "idle"), 0);
  assert.equal(read(23_000, 5, 22_000), null, "a counter that went back gives no negative rate");
});

function graphOf(...chains) {
  const ids = [...new Set(chains.flat())];
  return {
    nodes: ids.map((id) => ({ id, kind: id.split(":")[0] })),
    edges: chains.flatMap((chain) => chain.slice(1).map((to, index) => ({ from: chain[index], to }))),
  };
}

test("edges point right and no two nodes share a place", () => {
  const { nodes, edges } = layOut(
    graphOf(
      ["topic:a", "pipeline:a", "table:a", "view:join", "view:top"],
      ["topic:b", "pipeline:b", "table:b_changelog", "table:b", "view:join"],
      ["table:a", "view:hourly"],
    ),
  );
  assert.ok(edges.every(({ from, to }) => from.column < to.column));
  assert.equal(new Set(nodes.map(({ column, row }) => `${column},${row}`)).size, 10);
});

test("a cycle is laid out too", () => {
  assert.equal(layOut(graphOf(["table:a", "pipeline:p", "table:a"])).nodes.length, 2);
});

test("a time, a label and a number become one line for each label, in time order", () => {
  const columns = columnsOf({ kind: "TEXT", hour: "TIMESTAMP(6)", events: "BIGINT" });
  const rows = [
    { kind: "b", hour: "1970-01-01T01:00:00", events: 2 },
    { kind: "b", hour: "1970-01-01T00:00:00Z", events: 1 },
    { kind: null, hour: "1970-01-01T00:00:00", events: null },
    { kind: "b", hour: null, events: 9 },
  ];
  const spec = completeSpec(columns);
  assert.deepEqual(spec, { chart: "line", x: "hour", y: ["events"], series: "kind" });
  assert.deepEqual(toPlot({ columns, rows }, spec).series, [
    { label: "b", points: [{ x: 0, y: 1 }, { x: 3_600_000, y: 2 }] },
    { label: "null", points: [{ x: 0, y: null }] },
  ]);
});

test("a saved chart survives the loss of its columns", () => {
  const spec = completeSpec(columnsOf({ span: "INTERVAL", total: "DECIMAL(9,2)" }), { chart: "bar", x: "a", y: ["b"] });
  assert.deepEqual(spec, { chart: "bar", x: "span", y: ["total"], series: null });
});

test("ticks fall on round times", () => {
  const labels = timeTicks(100_000, 3_700_000, 5).map((tick) => tick.label);
  assert.deepEqual(labels, ["00:15", "00:30", "00:45", "01:00"]);
});

test("a new dashboard never takes the name of another", () => {
  assert.equal(newDashboard("Sales / EU", [{ name: "sales-eu" }]).name, "sales-eu-2");
  assert.equal(newDashboard("売上", []).name, "dashboard");
});

test("a panel is found by content, so another tab's edit is not overwritten", () => {
  const [a, b, c] = ["a", "b", "c"].map((title) => ({ title }));
  assert.deepEqual(replacePanel([a, b], { title: "b" }, c, 0), [c, a]);
  assert.deepEqual(replacePanel([a, b], a, null), [b]);
  assert.throws(() => replacePanel([a, c], b, null), /changed somewhere else/);
});

test("figures round into the next unit, and a clock that is ahead gives no negative age", () => {
  assert.deepEqual([0, 999, 999_900, 1_250_000].map(bytes), ["0 B", "999 B", "1 MB", "1.25 MB"]);
  assert.deepEqual([ago(5000, 0), ago(0, 125_000), ago(null, 0)], ["just now", "2 min ago", "never"]);
});

test("a measured value is exact, or marked as rounded", () => {
  const values = [0, 0.004, 0.9996, 0.99999999, 1234567.891, 0.1 + 0.2, -2e-9];
  assert.deepEqual(values.map(measure), ["0", "0.004", "0.9996", "≈ 1", "≈ 1,234,567.89", "0.3", "-2E-9"]);
});

test("long spans have ticks on the first of a month, and bars have their own", () => {
  const labels = (ticks) => ticks.map((tick) => tick.label);
  const at = (text) => Date.parse(`${text}Z`);
  assert.deepEqual(labels(timeTicks(at("2025-01-15T00:00"), at("2025-05-02T00:00"), 6)), ["2025-02", "2025-03", "2025-04", "2025-05"]);
  assert.deepEqual(labels(barTicks(["2025-03-03T00:00", "2025-03-10T00:00"].map(at), 5)), ["2025-03-03", "2025-03-10"]);
  assert.deepEqual(labels(barTicks(["2025-03-03T23:30", "2025-03-04T00:30"].map(at), 5)), ["03-03 23:30", "03-04 00:30"]);
  assert.deepEqual(timeTicks(1, 2, 3), []);
});

test("a split chart draws every column of numbers", () => {
  assert.deepEqual(completeSpec(columnsOf({ day: "DATE", kind: "TEXT", low: "INT", high: "INT" })).y, ["low", "high"]);
});

test("an error of a whole query underlines nothing, and a misplaced SELECT is underlined", () => {
  assert.equal(culprit("SELECT 1 + true", { line: 1, column: 1, message: "cannot add" }), null);
  assert.deepEqual(culprit("SELECT 1 SELECT", { line: 1, column: 10, message: "found: SELECT" }), { from: 9, to: 15 });
});

test("a lag that is partly unknown is no total", () => {
  const lags = [[0, 0], [0, null], [5, null]].map((pair) => totalLag(pair.map((lag) => ({ lag_records: lag }))));
  assert.deepEqual(lags, ["0", "unknown", "at least 5"]);
});

test("a slower reading of the lag cannot undo a stop", () => {
  const slow = [{ name: "p", health: "stuck", lag_records: 4, tables: [] }];
  const health = (fresh) => withLag({ pipelines: [{ name: "p", health: fresh, tables: [] }] }, slow).pipelines[0].health;
  assert.deepEqual(["idle", "stopped"].map(health), ["stuck", "stopped"]);
});

test("a stopped pipeline's lost slot is told, and the error of its last run is not", () => {
  const stopped = (message) => ({ name: "p", state: "stopped", notes: [], tables: [], last_error: { message } });
  const told = (slow) => causes(withLag({ pipelines: [stopped("old")] }, [stopped(slow)]).pipelines).map(({ message }) => message);
  assert.deepEqual(["old", "the slot is gone"].map(told), [[], ["the slot is gone"]]);
});

test("failures that differ only in their own names have one cause", () => {
  const failing = (name, broker) => ({ name, source: `t.${name}`, last_error: { message: `cannot read t.${name} at ${broker}` } });
  const found = causes([failing("a", "k:1"), failing("b", "k:1"), failing("c", "k:2"), { ...failing("d", "k:3"), state: "stopped" }]);
  assert.deepEqual(found.map(({ names }) => names), [["a", "b"], ["c"]]);
});

test("a view of a closed database hangs on its one node", () => {
  const graph = graphOf(...[..."abcdefg"].map((name) => ["pipeline:p", `table:${name}`, "view:v"]));
  graph.nodes.forEach((node) => Object.assign(node, { name: node.id.split(":")[1] }));
  assert.deepEqual(groupTables(graph, []).edges, [{ from: "pipeline:p", to: "group:p" }, { from: "group:p", to: "view:v" }]);
  assert.equal(groupTables(graph, ["group:p"]).edges.length, 15);
});

test("failed runs and unknown lags of one cluster are one error", () => {
  const outage = (detail) => `cannot read from Kafka at k:1,k:2: ${detail}`;
  const [only, ...others] = causes([
    { name: "a", notes: [`the lag is unknown: ${outage("k:1 timed out")}`] },
    { name: "b", last_error: { message: outage("k:2 refused") } },
  ]);
  assert.deepEqual([only.tone, only.names, others], ["bad", ["b", "a"], []]);
});

test("what is typed into a rewind or a key stays a value", () => {
  assert.equal(rewindStatement('a"b', null, "'; DROP"), `ALTER PIPELINE "a""b" REWIND TO TIMESTAMP '''; DROP'`);
  assert.match(versionsQuery("s.t_history", { Id: "' OR '", n: "1" }), / WHERE "Id" = ''' OR ''' AND n = '1' ORDER /);
});

test("an assertion that has not run, cannot run or is not heard from does not pass", () => {
  const error = (message) => ({ last_refresh_ms: 1, last_error: { at_ms: 2, message } });
  const views = [
    { name: "s.new", assertion: "alarm" },
    { name: "s.fine", assertion: "hold", last_refresh_ms: 1 },
    { name: "s.lost", assertion: "hold", ...error("cannot refresh s.lost: no column n") },
    { name: "s.sums", ...error("cannot refresh s.sums: it is held back: cannot refresh s.lost: no column n") },
  ];
  const status = { pipelines: [], tables: [], views };
  const found = assertionsOf(status).map(({ verdict, held }) => [verdict, ...held]);
  assert.deepEqual(found, [["unchecked"], ["passing"], ["broken", "s.sums"]]);
  assert.equal(assertionsOf(aged(status, 9000))[1].verdict, "unknown");
});
