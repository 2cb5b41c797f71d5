// Routes live in the fragment, so the server has one page to serve, under any path prefix.
import { createStore } from "./store.js";

function current() {
  try {
    return location.hash.split("/").slice(1).filter(Boolean).map(decodeURIComponent);
  } catch {
    return [];
  }
}

export const route = createStore(current());
addEventListener("hashchange", () => route.set(current()));

export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

export function navigate(...parts) {
  location.hash = link(...parts);
}
