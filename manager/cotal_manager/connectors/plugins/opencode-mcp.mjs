// Gives opencode the server of `cotal mcp`, for one launch.
//
// Settings alone would be merged with a user's server of the same name, and would overrule the
// user's permissions. A plugin sees all settings once they are merged, and can fit in with them.

export default {
  id: "cotal-mcp",
  server: async (_, { name, server, unasked, commands }) => ({
    config(config) {
      config.mcp = { ...config.mcp, [name]: server };
      const named = (tools) => tools.map((tool) => `${name}_${tool}`);
      const shared = config.permission;
      for (const scope of [config, ...Object.values(config.agent ?? {})]) {
        if (!scope?.permission) continue;
        const known = [...Object.entries(shared ?? {}), ...Object.entries(scope.permission)];
        scope.permission = {
          ...scope.permission,
          ...letThrough(named(unasked), scope.permission, known),
          ...likeTheShell(named(commands), scope.permission, known),
        };
      }
    },
  }),
};

/** Allow the tools that would be asked about only because everything is. */
function letThrough(tools, own, known) {
  const isAsked = (tool) => own["*"] === "ask" && !isSingledOut(tool, known);
  return Object.fromEntries(tools.filter(isAsked).map((tool) => [tool, "allow"]));
}

/** opencode allows a server's tools by default, so a job would be a way around a rule for `bash`. */
function likeTheShell(tools, own, known) {
  const forAll = known.findLast(([pattern]) => pattern === "*")?.[1] ?? "allow";
  const shell = typeof own.bash === "string" ? { "*": own.bash } : (own.bash ?? {});
  if (forAll === "deny" || Object.values(shell).every((action) => action === "allow")) return {};
  const action = shell["*"] === "deny" ? "deny" : "ask";
  const open = tools.filter((tool) => !isSingledOut(tool, known));
  return Object.fromEntries(open.map((tool) => [tool, action]));
}

function isSingledOut(tool, rules) {
  return rules.some(([pattern]) => pattern !== "*" && wildcard(pattern).test(tool));
}

function wildcard(pattern) {
  const escaped = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&");
  return new RegExp(`^${escaped.replaceAll("*", ".*").replaceAll("?", ".")}$`);
}
