// Loads the plugin as opencode does. Each step changes the state, sends events and draws a frame.
import { EventEmitter } from "node:events";
import { readFileSync } from "node:fs";

const sessions = { main: {}, other: {}, child: { parentID: "main" } };
const now = { route: "main", dialog: false, traits: { role: "prompt" }, permissions: [] };
const event = new EventEmitter();
let draw = () => {};
const api = {
  event,
  lifecycle: { onDispose() {} },
  route: {
    get current() {
      return now.route ? { name: "session", params: { sessionID: now.route } } : { name: "home" };
    },
  },
  ui: { dialog: { get open() { return now.dialog; } } },
  renderer: {
    addPostProcessFn: (added) => (draw = added),
    requestRender() {},
    get currentFocusedEditor() { return now.traits && { traits: now.traits }; },
  },
  state: {
    ready: true,
    provider: [{}],
    session: {
      get: (id) => sessions[id] && { id, ...sessions[id] },
      permission: (id) => now.permissions.filter(({ sessionID }) => sessionID === id),
      question: () => [],
      status: () => now.status,
    },
  },
};

const [url] = JSON.parse(readFileSync(process.env.OPENCODE_TUI_CONFIG)).plugin;
await (await import(url)).default.tui(api);
for (const { events = [], raw, ...changes } of JSON.parse(process.argv[2])) {
  Object.assign(now, changes);
  for (const [name, properties] of events) event.emit(name, { properties });
  if (raw === undefined) draw();
  else process.stdin.setRawMode(raw);
  process.stdout.write("\n");
}
console.log("{}");
