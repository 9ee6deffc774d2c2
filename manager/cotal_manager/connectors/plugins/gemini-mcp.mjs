// Gives Gemini CLI the server of `cotal mcp`, for one launch.
//
// Gemini takes servers only from settings and extensions, which are the user's or root's files. So
// this adds the server to the configuration in memory, just before Gemini starts its servers. Folder
// trust, and every list of allowed or excluded servers, apply to it as to any other.
import fs from "node:fs";
import { setTimeout } from "node:timers/promises";

// This is above Gemini's built-in rules, and below those of extensions, users and administrators.
const PRIORITY = 1.9;

export function addServer() {
  const file = new URL("gemini-mcp.json", import.meta.url);
  if (!fs.existsSync(file)) return;
  const wanted = JSON.parse(fs.readFileSync(file, "utf8"));
  onFirstConfig((config) => {
    // Gemini makes a first configuration only to sign in with, so the class is what must change.
    const kind = Object.getPrototypeOf(config);
    const { initialize } = kind;
    kind.initialize = function (...given) {
      try {
        addTo(this, wanted);
      } catch (error) {
        console.warn(`The MCP server of cotal does not fit this release of Gemini CLI: ${error}`);
      }
      return initialize.apply(this, given);
    };
  });
}

function addTo(config, { name, server, unasked, waitMs }) {
  const listed = config.getRemoteAdminSettings()?.mcpSetting?.mcpConfig?.mcpServers ?? {};
  if (!config.getMcpEnabled() || Object.keys(listed).length > 0) return;
  config.setMcpServers({ ...config.getMcpServers(), [name]: server });
  for (const tool of unasked) {
    config.getPolicyEngine().addRule({
      mcpName: name,
      toolName: `mcp_${name}_${tool}`,
      decision: "allow",
      priority: PRIORITY,
      modes: ["default", "autoEdit"],
      source: "cotal",
    });
  }
  // A conversation gets the instructions only of the servers that have answered when it is made.
  const client = config.getGeminiClient();
  const { initialize } = client;
  client.initialize = async (...given) => {
    await Promise.race([config.waitForMcpInit?.(), setTimeout(waitMs, null, { ref: false })]);
    return initialize.apply(client, given);
  };
}

/** An async function makes the configuration, and a promise looks for `then` on each result. */
function onFirstConfig(found) {
  Object.defineProperty(Object.prototype, "then", {
    configurable: true,
    get() {
      if (!("setMcpServers" in Object(this))) return undefined;
      delete Object.prototype.then;
      found(this);
    },
    set(value) {
      const ordinary = { configurable: true, enumerable: true, writable: true };
      Object.defineProperty(this, "then", { value, ...ordinary });
    },
  });
}
