"""Measure what `cotal mcp` adds to each real tool. Run this module under `scripts/offline`.

It starts each tool with the server and without, by turns. It prints the medians of the time from
`spawn` until the model has the first prompt, and of what the agent and the server use.
"""

import time
from statistics import median

import psutil

from smoke.agents.scratch import scratch_site
from smoke.rig.coding.tool import NAMES, Tool

ROUNDS = 3


def measure(tool, name, *flags):
    began = time.monotonic()
    tool.spawn(name, "--trust-folder", "--prompt", f"Hello {name}.", *flags)
    tool.model.await_prompt(f"Hello {name}.")
    seconds = time.monotonic() - began
    tool.site.cotal("wait", name, "--until", "idle")
    top = psutil.Process(tool.site.agent(name)["pid"])
    servers = [one for one in top.children(recursive=True) if "--as-agent" in one.cmdline()]
    cpu_s = sum(sum(one.cpu_times()[:2]) for one in servers)
    mebibytes = sum(one.memory_full_info().pss for one in servers) / 2**20
    (agent,) = tool.site.call("ps", names=[name], wide=True)["agents"]
    tool.site.cotal("stop", name)
    return seconds, agent["usage"]["memoryBytes"] / 2**20, cpu_s, mebibytes


def main():
    print("tool      server  first prompt, s  tree, MiB  server's CPU, s  server, MiB")
    with scratch_site() as (site, model):
        for tool in (Tool(name, site, model) for name in NAMES):
            rounds = [
                (
                    measure(tool, f"{tool.name}-off-{n}", "--no-mcp"),
                    measure(tool, f"{tool.name}-{n}"),
                )
                for n in range(ROUNDS)
            ]
            for label, runs in zip(("off", "on"), zip(*rounds, strict=True), strict=True):
                seconds, tree, cpu_s, own = map(median, zip(*runs, strict=True))
                figures = f"{seconds:16.1f} {tree:10.0f} {cpu_s:16.1f} {own:12.0f}"
                print(f"{tool.name:9} {label:6} {figures}", flush=True)


if __name__ == "__main__":
    main()
