import { useCallback, useEffect, useLayoutEffect, useMemo, useState } from "../vendor/preact.js";

/** After this long with no answer, the last one no longer passes for the present. */
const OVERDUE_MS = 8000;

export function useStore(store) {
  const [value, setValue] = useState(store.get());
  useLayoutEffect(() => {
    setValue(store.get());
    return store.subscribe(setValue);
  }, [store]);
  return value;
}

function useEverySecond(isWanted) {
  const [, setTicks] = useState(0);
  useEffect(() => {
    const timer = isWanted && setInterval(() => setTicks((ticks) => ticks + 1), 1000);
    return () => clearInterval(timer);
  }, [isWanted]);
}

/**
 * Calls `load(signal)` now, when `inputs` change, and `everyMs` after each answer while the tab is shown.
 * A failure or a silence keeps the last data, and `staleMs` then tells its age.
 */
export function useLoad(load, inputs, everyMs = 0) {
  const subject = useMemo(() => ({}), inputs);
  const [state, setState] = useState({});
  const [reloads, setReloads] = useState(0);

  useEffect(() => {
    const unwanted = new AbortController();
    const update = (news) => setState((last) => ({ ...(last.subject === subject && last), ...news, subject }));
    let timer;
    async function poll() {
      timer = setTimeout(() => update({ isOverdue: true }), OVERDUE_MS);
      const outcome = await load(unwanted.signal).then(
        (data) => ({ data, error: null, loadedMs: Date.now() }),
        (error) => ({ error }),
      );
      if (unwanted.signal.aborted) return;
      clearTimeout(timer);
      update({ ...outcome, isOverdue: false });
      if (everyMs) pollLater();
    }
    function pollLater() {
      timer = setTimeout(() => (document.hidden ? pollLater() : poll()), everyMs);
    }
    poll();
    return () => {
      unwanted.abort();
      clearTimeout(timer);
    };
  }, [subject, everyMs, reloads]);

  const reload = useCallback(() => setReloads((count) => count + 1), []);
  const { data, error, isOverdue, loadedMs } = state.subject === subject ? state : {};
  const isStale = Boolean(data && (error || isOverdue));
  useEverySecond(isStale);
  return { data, error, isOverdue, staleMs: isStale ? Date.now() - loadedMs : null, reload };
}
