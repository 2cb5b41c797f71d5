// SQL reaches the workbench through memory and never through the address, so no link can plant any.
import { navigate } from "./route.js";
import { createStore } from "./store.js";

export const handedOver = createStore(null);

export function openInWorkbench(sql) {
  handedOver.set(sql);
  navigate("workbench");
}

export const STARTER_SCRIPT = `CREATE TABLE events_source (id BIGINT, kind TEXT, amount DOUBLE)
WITH (connector = 'kafka', bootstrap_servers = 'localhost:9092', topic = 'events', format = 'json');

CREATE TABLE events_sink
WITH (connector = 'iceberg', namespace = 'analytics', table = 'events', infer_schema = 'true');

CREATE STREAMING PIPELINE events_in AS INSERT INTO events_sink SELECT * FROM events_source;`;
