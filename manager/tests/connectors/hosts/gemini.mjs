// Commits the contexts of each step to a root, as React does in Gemini CLI.
const root = {};
root.containerInfo = {};
process.stdout.write("\x1b]0;◇  Ready (shop)\x07");
const config = { getSessionId: () => "s-1", getContentGenerator: () => ({}) };
for (const { shellModeActive, proQuotaRequest, ...ui } of JSON.parse(process.argv[2])) {
  const values = [config, { shellModeActive }, { proQuotaRequest }, ui];
  root.current = values.reduce((child, value) => ({ memoizedProps: { value }, child }), null);
  await new Promise(setImmediate);
  process.stdout.write("\n");
}
const { NODE_OPTIONS, COTAL_NODE_OPTIONS } = process.env;
const isClean = !("containerInfo" in {});
console.log(JSON.stringify({ NODE_OPTIONS, COTAL_NODE_OPTIONS, isClean }));
