/** Repeating a request, which is also how every view recovers from an outage. */

/**
 * Call the async `poll` now, and `intervalMs` after each call ends, until `signal` aborts. Calls
 * never overlap, and a hidden tab makes none. Return a function that requests a call at once.
 */
export function startPolling(poll, intervalMs, signal) {
  let timer;
  let isRunning = false;
  let isRequested = false;

  async function runPoll() {
    clearTimeout(timer);
    isRequested = isRunning;
    if (isRunning || signal.aborted || document.hidden) return;
    isRunning = true;
    try {
      await poll();
    } finally {
      isRunning = false;
      timer = setTimeout(runPoll, isRequested ? 0 : intervalMs);
    }
  }

  document.addEventListener("visibilitychange", runPoll, { signal });
  queueMicrotask(runPoll);
  return runPoll;
}
