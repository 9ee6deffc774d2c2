// Node loads this into Gemini CLI, where it reports what the interface shows.
//
// Gemini has no other way to tell us. Its title says "Ready" at the trust and login dialogs, no
// hook fires for those, and only root can give it hooks for one launch.
//
// The interface is a React tree, near whose top a few contexts hold all of its state. This finds
// the tree as React makes it, and reads those contexts after each change. They are no public
// interface, so `idle` needs every sign of readiness to be there, and any other shape means that
// the status is not known.
import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { isMainThread } from "node:worker_threads";
import { addServer } from "./gemini-mcp.mjs";
import { kindOfFailure, openReporter } from "./reporter.mjs";

const MAX_DEPTH = 100;
const WORKING = { state: "working" };

// Each dialog's field, kind and text, in the order in which Gemini prefers them.
const DIALOGS = [
  ["customDialog", "question", "A dialog is open"],
  ["adminSettingsChanged", "question", "The administrator's settings have changed. Restart?"],
  ["showIdeRestartPrompt", "question", "The editor's trust in this folder has changed. Restart?"],
  ["newAgents", "question", "Enable the new agents that this folder defines?"],
  ["proQuotaRequest", "rate-limit", (request) => request.message],
  ["validationRequest", "auth", "The account needs to be verified"],
  ["overageMenuRequest", "rate-limit", "The usage limit is reached. Use credits?"],
  ["emptyWalletRequest", "rate-limit", "The usage limit is reached, and no credits are left"],
  ["shouldShowIdePrompt", "question", "Connect to the editor?"],
  ["isFolderTrustDialogOpen", "permission", "Do you trust the files in this folder?"],
  ["isPolicyUpdateDialogOpen", "question", "Accept the new or changed policies?"],
  ["loopDetectionConfirmationRequest", "question", "A loop was detected. Keep detecting loops?"],
  ["permissionConfirmationRequest", "permission", ({ files }) => `Read ${files.join(", ")}?`],
  ["commandConfirmationRequest", "question", "Confirm the command?"],
  ["authConsentRequest", "auth", "Sign in with a browser?"],
  ["accountSuspensionInfo", "auth", "The account is suspended"],
  ["isAuthenticating", "auth", "Waiting for authentication"],
  ["isAwaitingApiKeyInput", "auth", "Enter an API key"],
  ["isAwaitingLoginRestart", "auth", "Restart to finish signing in?"],
  ["isAuthDialogOpen", "auth", (_, ui) => ui.authError || "Choose how to sign in"],
];

// A launcher such as npx may come first, and must pass this file on.
if (isMainThread && /\/gemini(\.m?js)?$|\/gemini-cli\//.test(process.argv[1])) {
  keepToGemini();
  addServer();
  onFirstTree(watch);
}

/** Have Gemini's own relaunch load this file, but not the programs that it runs, or a sandbox. */
function keepToGemini() {
  const usersOptions = process.env.COTAL_NODE_OPTIONS;
  if (usersOptions === undefined) return;
  delete process.env.COTAL_NODE_OPTIONS;
  if (usersOptions) process.env.NODE_OPTIONS = usersOptions;
  else delete process.env.NODE_OPTIONS;
  process.execArgv.push(`--import=${import.meta.url}`);
}

/** React sets `containerInfo` on each root that it makes. The first one removes this setter. */
function onFirstTree(found) {
  Object.defineProperty(Object.prototype, "containerInfo", {
    configurable: true,
    set(value) {
      delete Object.prototype.containerInfo;
      this.containerInfo = value;
      found(this);
    },
  });
}

/** React commits a change by setting the root's `current`. */
function watch(root) {
  const reporter = openReporter();
  if (!reporter) return;
  watchEditors(reporter);
  const turns = new Turns();
  let tree;
  let due = null;

  function look() {
    due = null;
    try {
      const { ui, config } = contextsOf(tree);
      if (ui.isConfigInitialized) reporter.session(config.getSessionId());
      reporter.status(statusOf(ui, config, turns));
    } catch {
      reporter.status(null);
    }
  }

  // From its first report on, the keeper ignores titles, of which "Ready" would come next.
  reporter.status(null);
  Object.defineProperty(root, "current", {
    get: () => tree,
    set(committed) {
      tree = committed;
      due ??= setImmediate(look);
    },
  });
}

/** Gemini stays in raw mode, and does nothing at all, while an editor has its terminal. */
function watchEditors(reporter) {
  const { spawnSync } = childProcess;
  childProcess.spawnSync = (...given) => {
    if (given.at(-1)?.stdio !== "inherit") return spawnSync(...given);
    reporter.hasKeyboard(false);
    try {
      return spawnSync(...given);
    } finally {
      reporter.hasKeyboard(true);
    }
  };
  syncBuiltinESMExports();
}

/** Return the configuration, and the contexts of the interface, its quota and its input as one. */
function contextsOf(tree) {
  const values = [];
  for (let node = tree, depth = 0; node && depth < MAX_DEPTH; node = node.child, depth++) {
    const value = node.memoizedProps?.value;
    if (value && typeof value === "object") values.push(value);
  }
  const having = (field) => values.find((value) => field in value);
  const parts = ["proQuotaRequest", "shellModeActive", "dialogsVisible"].map(having);
  return { ui: Object.assign({}, ...parts), config: having("getSessionId") };
}

/** Gemini keeps no mark of how a turn ended, so this reads one from the history at that moment. */
class Turns {
  #wasRunning = false;
  #error;
  #isDone = false;

  /** Return the status that the last turn has left. */
  atRest(history, isRunning) {
    if (this.#wasRunning && !isRunning) {
      this.#error = finalError(history);
      this.#isDone = !wasCancelled(history);
    }
    this.#wasRunning = isRunning;
    if (!history.some(({ id }) => id === this.#error?.id)) {
      return { state: this.#isDone ? "done" : "idle" };
    }
    const { text } = this.#error;
    return { state: "error", kind: kindOfError(text), text };
  }
}

function wasCancelled(history) {
  const cancels = ({ type, text, tools = [] }) =>
    (type === "info" && /^(Request|User) cancelled/.test(text)) ||
    tools.some(({ status }) => status === "cancelled");
  const spoke = history.findLastIndex(({ type }) => /^(user|gemini)/.test(type));
  return history.slice(spoke + 1).some(cancels);
}

function finalError(history) {
  const asked = history.findLastIndex(({ type }) => type === "user");
  const outcomes = ["error", "gemini", "gemini_content", "tool_group"];
  const last = history.slice(asked + 1).findLast(({ type }) => outcomes.includes(type));
  const isSlashCommand = history[asked]?.text.startsWith("/");
  return last?.type === "error" && !isSlashCommand ? last : undefined;
}

/** By now the error is only text. Google answers a wrong key with 400, and not with 401. */
function kindOfError(text) {
  if (/API_KEY_INVALID|API key not valid|UNAUTHENTICATED/.test(text)) return "auth";
  if (/RESOURCE_EXHAUSTED/.test(text)) return "rate-limit";
  return kindOfFailure(/"code":\s*(\d+)/.exec(text)?.[1]);
}

function statusOf(ui, config, turns) {
  const inTurn = ["responding", "waiting_for_confirmation"].includes(ui.streamingState);
  const atRest = turns.atRest(ui.history, inTurn);
  const blocked = (kind, text, key) => ({ state: "blocked", kind, text, key, inTurn });
  if (ui.isRestarting || ui.quittingMessages) return null;

  if (ui.dialogsVisible) {
    const [field, kind, text] = DIALOGS.find(([field]) => ui[field]) ?? DIALOGS[0];
    return blocked(kind, typeof text === "string" ? text : text(ui[field], ui));
  }
  const calls = ui.pendingHistoryItems.flatMap((item) => item.tools ?? []);
  const asking = calls.find(({ status }) => status === "awaiting_approval");
  if (asking) return blocked(...questionOf(asking), asking.correlationId ?? asking.callId);
  if (ui.statusPhrase?.startsWith("Rate limit")) return blocked("rate-limit", "Rate limit reached");
  if (inTurn || ui.pendingHistoryItems.some(({ type }) => type === "compression")) return WORKING;

  if (ui.shellModeActive) return blocked("question", "Shell mode is on");
  if (ui.embeddedShellFocused) return blocked("question", "A shell has the keyboard");
  if (ui.initError) return blocked("question", ui.initError);
  const takesText =
    ui.streamingState === "idle" &&
    ui.dialogsVisible === false &&
    ui.isConfigInitialized &&
    ui.isInputActive &&
    ui.slashCommands !== undefined &&
    ui.messageQueue.length === 0 &&
    config.getMcpClientManager?.()?.getDiscoveryState() !== "in_progress" &&
    config.getContentGenerator() !== undefined;
  return takesText ? atRest : null;
}

function questionOf({ name, description, confirmationDetails: details }) {
  switch (details?.type) {
    case "ask_user":
      return ["question", details.questions.map(({ question }) => question).join("\n")];
    case "exit_plan_mode":
      return ["question", `Go ahead with the plan in ${details.planPath}?`];
    default:
      return ["permission", `${name}: ${details?.command ?? details?.filePath ?? description}`];
  }
}
