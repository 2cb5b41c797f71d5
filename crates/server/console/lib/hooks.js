import { useCallback, useEffect, useLayoutEffect, useMemo, useState } from "../vendor/preact.js";

export function useStore(store) {
  const [value, setValue] = useState(store.get());
  useLayoutEffect(() => {
    setValue(store.get());
    return store.subscribe(setValue);
  }, [store]);
  return value;
}

/**
 * Calls `load` now, when `inputs` change, and `everyMs` after each answer while the tab is shown.
 * A failure keeps the last data, so a short outage does not blank the page.
 */
export function useLoad(load, inputs, everyMs = 0) {
  const subject = useMemo(() => ({}), inputs);
  const [state, setState] = useState({});
  const [reloads, setReloads] = useState(0);

  useEffect(() => {
    let wanted = true;
    let timer;
    async function poll() {
      const outcome = await load().then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (!wanted) return;
      setState((last) => ({ ...(last.subject === subject && last), ...outcome, subject }));
      if (everyMs) pollLater();
    }
    function pollLater() {
      timer = setTimeout(() => (document.hidden ? pollLater() : poll()), everyMs);
    }
    poll();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [subject, everyMs, reloads]);

  const reload = useCallback(() => setReloads((count) => count + 1), []);
  return { ...(state.subject === subject && state), reload };
}
