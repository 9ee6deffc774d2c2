// Tell the keeper a tool's status and session, through the tool's own terminal.
//
// A status is {state, kind, text} or, if it is not known, null. A `blocked` one may also have
// `key`, which tells one question from the next with the same text, and `inTurn`.
import fs from "node:fs";

// The keeper drops a sequence of more than 4096 bytes, and base64 adds a third.
const MAX_TEXT_BYTES = 2048;

/** Return a reporter, or null unless this process draws on the agent's terminal. */
export function openReporter() {
  let terminal;
  try {
    const path = process.env.COTAL_TTY;
    const [agents, ours] = [fs.statSync(path), fs.fstatSync(1)];
    // A sandbox has terminals of its own, whose numbers begin at 0 again.
    if (agents.rdev !== ours.rdev || agents.dev !== ours.dev) return null;
    // Standard output will not do: the tools capture it, and may make it non-blocking.
    terminal = fs.openSync(path, fs.constants.O_WRONLY | fs.constants.O_NOCTTY);
  } catch {
    return null; // An older keeper names no terminal.
  }
  const reporter = new Reporter(terminal);
  // A tool that leaves raw mode has lent its terminal, and draws nothing until it has it back.
  const { setRawMode } = process.stdin;
  process.stdin.setRawMode = function (isRaw) {
    reporter.hasKeyboard(isRaw);
    return setRawMode.call(this, isRaw);
  };
  return reporter;
}

/** Return the kind of failure that an HTTP status stands for, if any. */
export function kindOfFailure(httpStatus) {
  return { 401: "auth", 429: "rate-limit" }[httpStatus];
}

class Reporter {
  #terminal;
  #hasKeyboard = true;
  #status = null;
  #sent;
  #session = "";
  #question = null;
  #questions = 0;

  constructor(terminal) {
    this.#terminal = terminal;
  }

  /** An empty id says that the conversation was left, and that the next has no id yet. */
  session(id) {
    if (id === this.#session) return;
    this.#session = id;
    this.#write(`\x1b]1337;SetUserVar=cotalSession=${base64(id)}\x07`);
  }

  status(status) {
    this.#status = status;
    this.#send(this.#hasKeyboard || status?.state === "working" ? status : null);
  }

  hasKeyboard(has) {
    this.#hasKeyboard = has;
    this.status(this.#status);
  }

  #send(status) {
    const whole = JSON.stringify(status);
    if (whole === this.#sent) return;
    this.#sent = whole;
    // Each question is a record of its own. The last one goes only once its successor stands.
    const answered = this.#question ? record({ state: "clear" }, this.#question) : "";
    this.#question = status?.state === "blocked" ? `question/${++this.#questions}` : null;
    if (this.#question) {
      const turn = status.inTurn ? record({ state: "working" }) : "";
      this.#write(turn + record(status, this.#question) + answered);
    } else {
      this.#write(status ? record(status) + answered : record({ state: "clear" }));
    }
  }

  #write(text) {
    try {
      fs.writeFileSync(this.#terminal, text);
    } catch {
      // The terminal is gone, and the tool must be left to end in its own way.
    }
  }
}

function record({ state, kind, text }, id) {
  const fields = Object.entries({ state, id, kind, msg: text && base64(shortened(text)) });
  const pairs = fields.filter(([, value]) => value).map(([name, value]) => `${name}=${value}`);
  return `\x1b]7501;${pairs.join(":")}\x1b\\`;
}

function shortened(text) {
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(MAX_TEXT_BYTES - 3));
  return read < text.length ? `${text.slice(0, read)}…` : text;
}

function base64(text) {
  return Buffer.from(text).toString("base64");
}
