// The HTTP API of openapi.json.
import { createStore, persistentStore } from "./store.js";
import { parseExact } from "./values.js";

const MOST_CHANGES = 10_000;

/** Kept for this tab only, and sent in a header, never in an address or a cookie. */
export const token = persistentStore("sessionStorage", "frazil.token", "");
export const tokenRefused = createStore(false);

/** Has the fields of the API's error, and `results` for the statements that ran before it. */
class ApiError extends Error {
  constructor({ message, ...details }, results = []) {
    super(message);
    Object.assign(this, details, { results });
  }
}

async function exchange(method, address, { body, signal, asFile }) {
  const headers = {};
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  if (method !== "GET") headers["Content-Type"] = "application/json";
  try {
    const response = await fetch(address, { method, headers, signal, body: JSON.stringify(body) });
    return asFile && response.ok ? { response, file: await response.blob() } : { response, text: await response.text() };
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError({ message: "Frazil does not answer. Check that `frazil serve` is still running." });
  }
}

async function request(method, path, { query, ...options } = {}) {
  const address = `v1/${path.map(encodeURIComponent).join("/")}${query ? `?${new URLSearchParams(query)}` : ""}`;
  const { response, text, file } = await exchange(method, address, options);
  if (file) return file;
  if (response.status === 401) tokenRefused.set(true);
  let answer;
  try {
    answer = parseExact(text);
  } catch {
    throw new ApiError({ message: `The server answered ${response.status}: ${text.slice(0, 200)}` });
  }
  if (response.ok) return answer;
  throw new ApiError(answer?.error ?? { message: `The server answered ${response.status}.` }, answer?.results);
}

export const api = {
  status: (signal) => request("GET", ["status"], { query: { lag: false }, signal }),
  pipelinesWithLag: async (signal) => (await request("GET", ["pipelines"], { signal })).pipelines,
  graph: (signal) => request("GET", ["graph"], { signal }),
  csv: (query) => request("POST", ["sql", "csv"], { body: query, asFile: true }),
  /** Runs the query of a panel, in the scope that it was written in. */
  read: ({ sql, catalog, namespace }, signal, limits) => api.sql({ sql, catalog, namespace, read_only: true, ...limits }, signal),
  sql: (body, signal) => request("POST", ["sql"], { body, signal }),
  start: (pipeline) => request("POST", ["pipelines", pipeline, "start"]),
  stop: (pipeline) => request("POST", ["pipelines", pipeline, "stop"]),
  verify: async (pipeline) => (await request("POST", ["pipelines", pipeline, "verify"])).tables,

  tables: async () => (await request("GET", ["tables"])).tables,
  table: (name) => request("GET", ["tables", name]),
  tail: (name) => request("GET", ["tables", name, "tail"]),
  history: (name, key) => request("GET", ["tables", name, "history"], { query: { key: JSON.stringify(key), limit: MOST_CHANGES } }),
  compact: (name) => request("POST", ["tables", name, "compact"], { query: { force: true } }),
  refresh: (name) => request("POST", ["views", name, "refresh"]),

  deadLetters: (pipeline, query) => request("GET", ["pipelines", pipeline, "dead-letters"], { query }),
  replay: (pipeline) => request("POST", ["pipelines", pipeline, "dead-letters", "replay"]),
  discard: (pipeline, shown) => request("DELETE", ["pipelines", pipeline, "dead-letters"], { query: { shown } }),

  dashboards: async (signal) => (await request("GET", ["dashboards"], { signal })).dashboards,
  saveDashboard: (dashboard) => request("PUT", ["dashboards", dashboard.name], { body: dashboard }),
  deleteDashboard: (name) => request("DELETE", ["dashboards", name]),
  /** Changes the stored dashboard, not this page's copy, which may lack another tab's edits. */
  async changeDashboard(name, change, signal) {
    const stored = await request("GET", ["dashboards", name], { signal });
    return api.saveDashboard({ ...stored, ...change(stored), name });
  },
};
