/** A value that components can watch with `useStore`. */
export function createStore(initial) {
  const listeners = new Set();
  let value = initial;
  return {
    get: () => value,
    set(next) {
      value = next;
      listeners.forEach((listener) => listener(value));
    },
    subscribe(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

/** A store of text that outlives a reload, where the browser allows `area` to be used. */
export function persistentStore(area, key, initial) {
  const orNull = (action) => {
    try {
      return action(globalThis[area]);
    } catch {
      return null;
    }
  };
  const store = createStore(orNull((storage) => storage.getItem(key)) ?? initial);
  store.subscribe((value) => orNull((storage) => storage.setItem(key, value)));
  return store;
}
