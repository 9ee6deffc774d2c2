"""The figures as the Markdown tables of docs/performance.md. Each ratio is from one run."""

import re
from statistics import median

PEERS = ("supervisord", "pm2", "circus")
RACES = [
    ("up", "Cold start until all run", "s"),
    ("restart", "SIGKILL until the replacement runs", "ms"),
    ("ps", "Listing, whole process", "ms"),
    ("json", "The same as JSON", "ms"),
    ("stop", "Stopping all", "s"),
    ("memory", "Memory of the daemons", "MiB"),
    ("idle", "Idle CPU", "%"),
]
TARGETS = {
    # By row and size: the highest ratio that meets it, and the peer. None is the best peer.
    ("up", 1000): (0.6, None),
    ("restart", 1000): (0.5, "pm2"),
    ("ps", 1000): (0.5, "pm2"),
    ("ps", 100): (1, "supervisord"),
    ("stop", 1000): (1, "pm2"),
    ("memory", 1000): (1, "pm2"),
}
TYPING_PEERS = ("tmux", "pm2")
TYPING = [
    ("text", "From a command's start to its text", "ms"),
    ("enter", "To the Enter after the text", "ms"),
    ("key", "From a key press, when attached", "ms"),
]
PAIRS = {
    # By table: a figure and its label, the same for its comparison, the unit, and any target.
    "Floors, with {n}": [
        ("loop-up", "The durable loop's cold start", "peer-up", "supervisord", "s"),
        ("loaded-loop-up", "The same, with cotal's code to load", "peer-up", "supervisord", "s"),
        ("up", "cotal's cold start", "loaded-loop-up", "that", "s"),
        ("loop-restart", "The durable loop's replacement", "peer-restart", "pm2", "ms"),
        ("restart", "cotal's replacement", "loop-restart", "that", "ms"),
        ("loop-stop", "The durable loop's stop", "peer-stop", "pm2", "s"),
        ("stop", "cotal's stop", "loop-stop", "that", "s"),
        ("bare-tenfold", "A bare sweep of ten times the orphans", "bare-sweep", "{n}", "s"),
    ],
    "Recovery and growth, with {n}": [
        ("sweep", "Sweep of {n} orphans", "bare-sweep", "a bare loop", "s", 3),
        ("sweep-tenfold", "Sweep of ten times the orphans", "sweep", "{n}", "s", 11),
        ("status-during", "Status during a sweep, p99", "status-idle", "idle", "ms", 50),
        ("restart-full", "Restart after SIGKILL", "restart-empty", "no agents", "s", 1.5),
        ("stop-connected", "Stopping connected agents", "stop-unconnected", "unconnected", "s"),
        ("status-flood", "Status beside a flooding terminal", "status-quiet", "quiet", "ms"),
        ("ps-flood", "`ps` request beside it", "ps-quiet", "quiet", "ms"),
        ("ps-many", "`ps` request with {rows} retired rows", "ps-few", "none", "ms"),
        ("periodic-many", "Idle sweep with them", "periodic-few", "none", "ms"),
    ],
    "Hosts, with {n}": [
        ("apply-on-3", "Apply on three hosts", "apply-on-1", "one", "s"),
        ("ps-on-3", "`ps` request on three hosts", "ps-on-1", "one", "ms"),
        ("stop-on-3", "Stopping all on three hosts", "stop-on-1", "one", "s"),
        ("apply-on-1", "Apply on one host", "writes-on-1", "the broker's CPU for its rows", "s"),
        ("writes-on-3", "That CPU in a cluster of three", "writes-on-1", "one server", "s"),
    ],
    "The standby, with {n}": [
        ("keeper-back", "A killed keeper serves again", "python-start", "Python's start", "s"),
        ("standby-back", "A killed standby is replaced", "python-start", "Python's start", "s"),
        ("standby-memory", "The standby's resident memory", "python-memory", "Python", "MiB"),
    ],
    "One agent in a sandbox": [
        ("spawn-sandboxed", "Spawning it", "spawn-plain", "no sandbox", "ms"),
        ("restart-sandboxed", "Replacing it after a SIGKILL", "restart-plain", "no sandbox", "ms"),
        ("restart-sandboxed", "The same", "bare-bwrap", "a bare `bwrap true`", "ms"),
    ],
    "Jobs and tasks": [
        ("jobs-on-1", "Time for each job, four at a time", "bare-jobs", "xargs", "ms"),
        ("jobs-on-2", "The same on two hosts", "bare-jobs", "xargs", "ms"),
        ("submit-on-1", "Submitting one", "bare-sync", "one sync of the disk", "ms"),
        ("gap-on-1", "From a job's end to the next one's start", "bare-gap", "xargs", "ms"),
        ("gap-on-2", "The same on two hosts", "bare-gap", "xargs", "ms"),
        ("claim-many", "A claim among {tenfold} tasks", "claim-few", "100", "ms"),
    ],
}  # fmt: skip

_TABLE = re.compile(r"(?:^\|.*\|\n)+", re.MULTILINE)


def _number(value, unit):
    scaled = value * 1000 if unit == "ms" else value
    return f"{float(f'{scaled:.3g}'):g}"


def _figure(values, unit):
    if not values:
        return ""
    middle, least, most = (_number(pick(values), unit) for pick in (median, min, max))
    return f"{middle} {unit} ({least} to {most})"


def _verdict(ratio, target):
    return "met" if ratio <= target else "**missed**"


def _ratios(values, peers):
    """Return cotal's median divided by that of each peer that was measured."""
    if not values["cotal"]:
        return {}
    return {peer: median(values["cotal"]) / median(values[peer]) for peer in peers if values[peer]}


def _against_best(ratios):
    """Name the best peer, in bold if it beats cotal."""
    if not ratios:
        return ""
    best = max(ratios, key=ratios.get)
    text = f"{ratios[best]:.2f} of {best}"
    return f"**{text}**" if ratios[best] > 1 else text


def _against_target(ratios, target, peer):
    """A target that is set by the best peer has no verdict until all the peers are measured."""
    if target is None or not ratios.keys() >= ({peer} if peer else set(PEERS)):
        return ""
    ratio = ratios[peer] if peer else max(ratios.values())
    return f"{target:g} of {peer or 'the best'}: {_verdict(ratio, target)}, at {ratio:.2f}"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _contest(samples, title, rows, peers, count):
    names, lines = ("cotal", *peers, "floor"), []
    for key, label, unit in rows:
        values = {name: samples.get((key, name, count)) for name in names}
        ratios = _ratios(values, peers)
        target = _against_target(ratios, *TARGETS.get((key, count), (None, None)))
        figures = [_figure(found, unit) for found in values.values()]
        lines.append([label, *figures, _against_best(ratios), target])
    return [title, *names, "Against the best", "Target"], lines


def _pairs(samples, title, rows, largest):
    sizes = {"n": f"{largest:,}", "tenfold": f"{10 * largest:,}", "rows": f"{100 * largest:,}"}
    lines = []
    for key, label, base, versus, unit, *target in rows:
        ours, theirs = samples.get(key), samples.get(base)
        cells = ["", "", "", ""]
        if ours and theirs:
            ratio = median(ours) / median(theirs)
            against = f"{versus.format(**sizes)}: {_figure(theirs, unit)}"
            verdict = f"{target[0]:g}: {_verdict(ratio, *target)}" if target else ""
            cells = [_figure(ours, unit), against, f"{ratio:.2f}", verdict]
        lines.append([label.format(**sizes), *cells])
    return [title.format(**sizes), "Measured", "Against", "Ratio", "Target"], lines


def _floors(samples, few, many):
    """Pick the samples of the table of floors. The code's load is what a small fleet takes more."""
    loop = "durable loop"
    fleets = (loop, many), ("cotal", few), (loop, few)
    starts = [samples.get(("up", *fleet), ()) for fleet in fleets]
    loaded = [large + ours - small for large, ours, small in zip(*starts, strict=False)]
    return {
        "up": samples.get(("up", "cotal", many)),
        "peer-up": samples.get(("up", "supervisord", many)),
        "loop-up": starts[0],
        "loaded-loop-up": loaded if few < many else None,
        "restart": samples.get(("restart", "cotal", many)),
        "peer-restart": samples.get(("restart", "pm2", many)),
        "loop-restart": samples.get(("restart", loop, many)),
        "stop": samples.get(("stop", "cotal", many)),
        "peer-stop": samples.get(("stop", "pm2", many)),
        "loop-stop": samples.get(("stop", loop, many)),
    }


def tables(samples, counts, *, even_empty=False):
    """Return each table that has a figure. One that has no target leaves that column out."""
    samples = samples | _floors(samples, min(counts), max(counts))
    found = [
        *(_contest(samples, f"{n:,} agents", RACES, PEERS, n) for n in sorted(counts)),
        _contest(samples, "Until the agent has read it", TYPING, TYPING_PEERS, 1),
        *(_pairs(samples, title, rows, max(counts)) for title, rows in PAIRS.items()),
    ]
    texts = []
    for header, lines in found:
        width = len(header) if any(line[-1] for line in lines) else -1
        if even_empty or any(any(line[1:]) for line in lines):
            texts.append(_table(header[:width], [line[:width] for line in lines]))
    return texts


def title(table):
    return table.split("|")[1]


def pasted(page, new_tables):
    """Return the page with each of these tables in place of the one that has its title."""
    by_title = {title(table): table for table in new_tables}
    return _TABLE.sub(lambda old: by_title.get(title(old[0]), old[0]), page)
