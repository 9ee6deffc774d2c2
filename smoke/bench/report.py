"""The figures as Markdown: medians with their range, and ratios from the same run."""

from statistics import median

RACES = [
    # The row, its unit, which peers it is held to, and the highest ratio that meets the target.
    ("up", "Cold start until all run", "s", ("supervisord", "pm2"), 0.5),
    ("restart", "SIGKILL until the replacement runs", "ms", ("pm2",), 0.5),
    ("ps", "Listing, whole process", "s", ("pm2",), 0.6),
    ("memory", "PSS of the daemons", "MiB", ("pm2",), 1),
    ("idle", "Idle CPU", "%", ("supervisord",), 1),
    ("stop", "Stopping all", "s", ("pm2",), 1),
]
PAIRS = [
    ("sweep", "Sweep of {n} orphans", "bare-sweep", "a bare loop", "s", 3),
    ("status-during", "Status during that sweep, p99", "status-idle", "idle", "ms", 50),
    ("restart-full", "Restart after SIGKILL", "restart-empty", "no agents", "s", 1.5),
    ("keeper-back", "A killed keeper serves again", "python-start", "Python's start", "s", None),
    ("standby-back", "A killed standby is replaced", "python-start", "Python's start", "s", None),
    ("standby-memory", "The standby's resident memory", "python-memory", "Python", "MiB", None),
    ("up-cotal", "Cold start", "up-released", "no standby", "s", 1.1),
    ("restart-cotal", "Replacing an agent", "restart-released", "no standby", "ms", 1.1),
    ("flood-cotal", "Logging 200 MB from one agent", "flood-released", "no standby", "s", None),
    ("stop-connected", "Stopping connected agents", "stop-unconnected", "unconnected", "s", None),
    ("status-flood", "Status beside a flooding terminal", "status-quiet", "quiet", "ms", None),
    ("ps-flood", "`ps` request beside it", "ps-quiet", "quiet", "ms", None),
    ("sweep-tenfold", "Sweep of ten times the orphans", "sweep", "{n}", "s", 12),
    ("ps-many", "`ps` request with {rows} retired rows", "ps-few", "none", "ms", None),
    ("periodic-many", "Idle sweep with them", "periodic-few", "none", "ms", None),
    ("apply-on-3", "Apply on three hosts", "apply-on-1", "one", "s", None),
    ("ps-on-3", "`ps` request on three hosts", "ps-on-1", "one", "ms", None),
    ("stop-on-3", "Stopping all on three hosts", "stop-on-1", "one", "s", None),
    ("jobs-on-1", "{n} jobs, four at a time", "bare-jobs", "xargs", "s", None),
    ("jobs-on-2", "The same on two hosts", "bare-jobs", "xargs", "s", None),
    ("submit-on-1", "Submitting them, one by one", "bare-jobs", "xargs", "s", None),
    ("gap-on-1", "From a job's end to the next one's start", "bare-gap", "xargs", "ms", None),
    ("gap-on-2", "The same on two hosts", "bare-gap", "xargs", "ms", None),
    ("claim-many", "A claim among {tenfold} tasks", "claim-few", "100", "ms", None),
    ("spawn-sandboxed", "Spawning one agent in a sandbox", "spawn-plain", "none", "ms", None),
    ("restart-sandboxed", "Replacing it after a SIGKILL", "restart-plain", "none", "ms", None),
    ("restart-sandboxed", "The same", "bare-bwrap", "a bare `bwrap true`", "ms", None),
]  # fmt: skip
CONTENDERS = ("cotal", "supervisord", "pm2", "floor")


def _figure(values, unit):
    if not values:
        return ""
    scale = 1000 if unit == "ms" else 1
    middle, least, most = (
        float(f"{scale * v:.3g}") for v in (median(values), min(values), max(values))
    )
    return f"{middle:g} {unit} ({least:g} to {most:g})"


def _verdict(ours, theirs, target):
    if not ours or not theirs:
        return ["", ""]
    ratio = median(ours) / min(map(median, theirs))
    return [
        f"{ratio:.2f}",
        "" if target is None else f"{target:g}: {'met' if ratio <= target else '**missed**'}",
    ]


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(samples, counts):
    found, largest = [], max(counts)
    for count in counts:
        rows = []
        for key, label, unit, peers, target in RACES:
            values = {name: samples.get((key, name, count)) for name in CONTENDERS}
            theirs = [values[peer] for peer in peers if values[peer]]
            verdict = _verdict(values["cotal"], theirs, target if count == largest else None)
            versus = peers[0] if len(peers) == 1 else "the best"
            rows.append(
                [
                    label,
                    *(_figure(v, unit) for v in values.values()),
                    f"{verdict[0]} of {versus}",
                    verdict[1],
                ]
            )
        found.append(_table([f"{count:,} agents", *CONTENDERS, "Ratio", "Target"], rows))
    sizes = {"n": f"{largest:,}", "tenfold": f"{10 * largest:,}", "rows": f"{100 * largest:,}"}
    rows = [
        [
            label.format(**sizes),
            _figure(samples[key], unit),
            f"{versus.format(**sizes)}: {_figure(samples[base], unit)}",
            *_verdict(samples[key], [samples[base]], target),
        ]
        for key, label, base, versus, unit, target in PAIRS
        if samples.get(key) and samples.get(base)
    ]
    return "\n\n".join(
        [*found, _table([f"With {largest:,}", "cotal", "Against", "Ratio", "Target"], rows)]
    )
