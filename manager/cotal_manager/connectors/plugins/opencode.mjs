// A plugin for opencode's terminal interface, which reports what that shows.
//
// It runs in the interface and not in the server, because only the interface knows which session
// is on the screen, and whether its prompt or a dialog has the keyboard.
import { kindOfFailure, openReporter } from "./reporter.mjs";

const WORKING = { state: "working" };
// A retry carries no HTTP status, only the provider's words.
const RATE_LIMIT = /rate.?limit|too many requests|usage limit|quota/i;

export default { id: "cotal", tui };

async function tui(api) {
  const reporter = openReporter();
  if (!reporter) return;
  const sessions = new Sessions(api);

  function look() {
    try {
      const shown = sessions.shown();
      if (api.route.current.name === "home") reporter.session("");
      else if (shown) reporter.session(shown);
      // A new session's first turn can be over before the session is on the screen.
      if (sessions.begun.delete(shown)) reporter.status(WORKING);
      reporter.status(statusOf(api, sessions, shown));
    } catch {
      reporter.status(null); // This release of opencode has another shape.
    }
  }

  // Whatever changes the status draws a frame, unless it happens in a session that is not shown.
  api.renderer.addPostProcessFn(look);
  for (const name of ["session.status", "permission.asked", "question.asked"]) {
    api.event.on(name, () => api.renderer.requestRender());
  }
  api.lifecycle.onDispose(() => {
    api.renderer.removePostProcessFn(look);
    reporter.status(null);
  });
  api.renderer.requestRender();
}

/** The sessions that this interface has shown. A server may have others, for other clients. */
class Sessions {
  begun = new Set();
  failures = new Map();
  /** The model has ended these sessions' last turns itself. Nobody interrupted or denied it. */
  done = new Set();
  #api;
  #own = new Set();
  #running = new Set();
  #limits = new Map();
  #askers = new Set();

  constructor(api) {
    this.#api = api;
    const on = (name, take) => api.event.on(name, ({ properties }) => take(properties));
    on("session.status", ({ sessionID, status }) => this.#takeStatus(sessionID, status));
    on("message.part.updated", ({ part }) => this.#takePart(part));
    on("permission.asked", ({ sessionID }) => this.#askers.add(sessionID));
    on("question.asked", ({ sessionID }) => this.#askers.add(sessionID));
    on("session.error", ({ sessionID, error }) => {
      if (error?.name !== "MessageAbortedError") this.failures.set(sessionID, error);
    });
  }

  #takePart({ sessionID, type, reason }) {
    this.#limits.delete(sessionID);
    if (type === "step-start") this.done.delete(sessionID);
    if (type === "step-finish" && reason !== "tool-calls") this.done.add(sessionID);
  }

  #takeStatus(id, { type, message }) {
    // Between two retries the status is "busy", so a limit stands until the model answers.
    if (type !== "busy") this.#limits.delete(id);
    if (type === "retry" && RATE_LIMIT.test(message)) this.#limits.set(id, message);
    if (type === "idle") {
      this.#running.delete(id);
      return;
    }
    if (!this.#running.has(id) && this.rootOf(id) === id) {
      this.begun.add(id);
      this.done.delete(id);
    }
    this.#running.add(id);
    this.failures.delete(id);
  }

  /** Return the id of the session on the screen. A sub-agent's counts as its parent's. */
  shown() {
    const { name, params } = this.#api.route.current;
    const id = name === "session" ? this.rootOf(params.sessionID) : undefined;
    if (!id) return undefined;
    this.#own.add(id);
    // After `opencode attach`, a session can be in a turn of which no event has told.
    const status = this.#api.state.session.status(id);
    if (status && status.type !== "idle") this.#running.add(id);
    return id;
  }

  rootOf(id) {
    const session = this.#api.state.session.get(id);
    return session?.parentID ? this.rootOf(session.parentID) : session?.id;
  }

  inTurn() {
    return this.#amongOwn(this.#running).length > 0;
  }

  /** Return the provider's words, if a session is waiting out a rate limit. */
  rateLimit() {
    return this.#limits.get(this.#amongOwn(this.#limits.keys())[0]);
  }

  /** Return the open requests, in the order in which opencode shows them. */
  requests() {
    const { permission, question } = this.#api.state.session;
    for (const id of this.#askers) {
      if (permission(id).length + question(id).length === 0) this.#askers.delete(id);
    }
    const ids = this.#amongOwn(this.#askers).sort();
    return [...ids.flatMap((id) => permission(id)), ...ids.flatMap((id) => question(id))];
  }

  #amongOwn(ids) {
    return [...ids].filter((id) => this.#own.has(this.rootOf(id)));
  }
}

function statusOf(api, sessions, shown) {
  if (!api.state.ready) return null;
  const inTurn = sessions.inTurn();
  const blocked = (kind, text, key) => ({ state: "blocked", kind, text, key, inTurn });
  if (api.state.provider.length === 0) return blocked("auth", "Connect a provider");
  if (api.ui.dialog.open) return blocked("question", "A dialog is open");

  const viewed = api.route.current.params?.sessionID;
  const requests = sessions.requests();
  // A session shows its own requests and its sub-agents'. A sub-agent's session shows none.
  const placeOf = ({ sessionID }) => api.state.session.get(sessionID).parentID ?? sessionID;
  const onScreen = requests.find((request) => viewed === shown && placeOf(request) === shown);
  if (onScreen) {
    const kind = onScreen.permission ? "permission" : "question";
    return blocked(kind, textOf(api, onScreen), onScreen.id);
  }
  // The keys that allow or deny would not reach this one, so it must not pass for a permission.
  if (requests.length > 0) {
    return blocked("question", `In a session that is not shown: ${textOf(api, requests[0])}`);
  }

  if (sessions.rateLimit()) return blocked("rate-limit", sessions.rateLimit());
  if (inTurn) return WORKING;

  if (shown && viewed !== shown) return blocked("question", "A sub-agent's session is shown");
  const editor = api.renderer.currentFocusedEditor;
  if (editor?.traits.role !== "prompt") return null;
  if (api.route.current.name === "session" && !shown) return null;
  if (editor.traits.status === "SHELL") return blocked("question", "Shell mode is on");
  if (sessions.failures.has(shown)) return failed(sessions.failures.get(shown));
  return { state: sessions.done.has(shown) ? "done" : "idle" };
}

function textOf(api, { permission, metadata, patterns, questions, tool }) {
  if (!permission) return questions.map(({ question }) => question).join("\n");
  const subject = metadata?.command ?? metadata?.filepath ?? patterns.join(", ");
  // A request for an MCP server's tool names nothing, but its call has the arguments.
  const parts = subject === "*" && tool ? api.state.part(tool.messageID) : [];
  const input = parts.find(({ callID }) => callID === tool.callID)?.state.input;
  return `${permission}: ${input ? JSON.stringify(input) : subject}`;
}

function failed(error) {
  const isAuth = error?.name === "ProviderAuthError";
  const kind = isAuth ? "auth" : kindOfFailure(error?.data?.statusCode);
  return { state: "error", kind, text: error?.data?.message ?? error?.name };
}
