// Every request to the API is made here. The token goes in a header, and never in the address.

const FEED_TIMEOUT_MS = 10_000; // The feed sends a heartbeat every two seconds.
const RETRY_MS = 1500;
const REQUEST_TIMEOUT_MS = 60_000;
const REST_MS = 1000;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

class HttpError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Whether asking again may help. */
export function temporary({ code }) {
  return !code || code === 429 || code >= 500;
}

let failed = false;

/** Whether a request has failed for a temporary reason since this was last called. */
export function takeFailure() {
  const answer = failed;
  failed = false;
  return answer;
}

function recordFailure(error) {
  failed ||= temporary(error);
  return error;
}

function throwNoAnswer() {
  throw recordFailure(new Error("the API does not answer"));
}

async function request(path, query, signal) {
  if (!/^[!-~]+$/.test(token.get())) throw new HttpError(401, "that is not a token");
  const headers = { Authorization: `Bearer ${token.get()}` };
  const address = `${path}?${new URLSearchParams(query)}`;
  return send(address, { headers, signal });
}

async function send(address, options) {
  const answer = await fetch(address, { ...options, cache: "no-store" }).catch(throwNoAnswer);
  if (answer.ok) return answer;
  const status = await answer.json().catch(() => ({}));
  const message = status.message ?? `the answer was ${answer.status}`;
  throw recordFailure(new HttpError(answer.status, message));
}

export async function get(path, query = {}) {
  const answer = await request(path, query, AbortSignal.timeout(REQUEST_TIMEOUT_MS));
  return answer.json().catch(throwNoAnswer);
}

/** A request that needs no token. With a body, it is a POST. */
export async function anonymous(path, body) {
  const post = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const answer = await send(path, { ...post, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  return answer.json().catch(throwNoAnswer);
}

/** The text of an answer, as it arrives. */
export async function* stream(path, query, signal) {
  const answer = await request(path, query, signal);
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const { done, value } = await reader.read().catch(throwNoAnswer);
    if (done) return;
    yield value;
  }
}

/**
 * Follow the feed, reconnecting until the token is refused, and return that error. The second
 * argument of `onFrame` says whether the frame is the first of its connection.
 */
export async function follow(onFrame, onLoss) {
  for (;;) {
    const abort = new AbortController();
    const watch = () => setTimeout(() => abort.abort(), FEED_TIMEOUT_MS);
    let [watchdog, partial, first] = [watch(), "", true];
    try {
      for await (const text of stream("dashboard/feed", {}, abort.signal)) {
        clearTimeout(watchdog);
        watchdog = watch();
        const lines = (partial + text).split("\n");
        partial = lines.pop();
        for (const line of lines) {
          onFrame(JSON.parse(line), first);
          first = false;
        }
      }
      onLoss("the API has ended the feed");
    } catch (error) {
      if (error.code === 401 || error.code === 403) return error;
      onLoss(error.message);
    } finally {
      clearTimeout(watchdog);
      abort.abort();
    }
    await pause(RETRY_MS);
  }
}

/** Throttle `job`. It runs one at a time, with pauses, and always once after the last call. */
export function paced(job) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        const began = performance.now();
        await job();
        // A slow job, such as an explanation in a large fleet, runs less often to spare the API.
        await pause(Math.max(REST_MS, Math.min(4 * (performance.now() - began), FEED_TIMEOUT_MS)));
      }
    } finally {
      running = false;
    }
  };
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
