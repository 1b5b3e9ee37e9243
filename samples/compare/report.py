"""Turns rows into Markdown tables and a chart."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import ours, peers
from .cases import BLOCKS, DECOUPLED, SEPARABLE, Row
from .results import Results

ENGINES = (*ours.ENGINES, *peers.ENGINES)

# A model, a batch and a thread count, with each engine's row.
Line = tuple[tuple[str, int, int], dict[str, Row]]


def _lines(results: Results) -> list[Line]:
    grouped: dict[tuple[str, int, int], dict[str, Row]] = {}
    for (model, batch, threads, engine), row in results.rows.items():
        grouped.setdefault((model, batch, threads), {})[engine] = row
    models = list(dict.fromkeys(model for model, _, _ in grouped))
    return sorted(grouped.items(), key=lambda line: (models.index(line[0][0]), line[0]))


def _rivals(results: Results) -> dict[str, Sequence[str]]:
    """What speed-ups are taken against: the fastest of each group."""
    if results.about["device"] == "cuda":
        groups: dict[str, Sequence[str]] = {"PyTorch": peers.PYTORCH, "TensorRT": ("tensorrt",)}
    else:
        groups = {"ONNX Runtime": ("onnxruntime",), "OpenVINO": ("openvino",), "PyTorch": peers.PYTORCH}
    timed = {row["engine"] for row in results.rows.values() if "p50_us" in row}
    return {name: engines for name, engines in groups.items() if timed.intersection(engines)}


def speed_up(rows: dict[str, Row], rivals: Sequence[str], field: str = "p50_us") -> float | None:
    """A result that is wrong has no part in it, however fast."""
    times = {name: row[field] for name, row in rows.items() if row["status"] == "ok" and field in row}
    best = min((times[name] for name in rivals if name in times), default=None)
    return float(best / times["tensorfuse"]) if best and times.get("tensorfuse") else None


def _ratio(value: float | None) -> str:
    return f"**{value:.2f}x**" if value else ""


def _table(title: str, heading: list[str], body: Iterable[list[str]]) -> list[str]:
    rule = ["---", *["--:"] * (len(heading) - 1)]
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, rule, *body)]
    return [f"### {title}", "", *lines, ""] if len(lines) > 2 else []


def _number(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:.0f}"


def _field_table(results: Results, title: str, field: str, show: Callable[[Row], str]) -> list[str]:
    lines = [line for line in _lines(results) if any(row.get(field) for row in line[1].values())]
    engines = [name for name in ENGINES if any(rows.get(name, {}).get(field) for _, rows in lines)]
    rivals = _rivals(results) if field.endswith("p50_us") else {}
    on_cpu = results.about["device"] == "cpu"

    def cell(row: Row | None) -> str:
        if not row or not row.get(field):
            return "failed" if row and row["status"] == "failed" else ""
        return show(row) + (" (wrong)" if row["status"] == "wrong" else "")

    heading = ["model", "batch", *["threads"] * on_cpu, *engines, *(f"against {name}" for name in rivals)]
    body = (
        [model, str(batch), *[str(threads)] * on_cpu]
        + [cell(rows.get(name)) for name in engines]
        + [_ratio(speed_up(rows, group, field)) for group in rivals.values()]
        for (model, batch, threads), rows in lines
    )
    return _table(title, heading, body)


def _means(results: Results) -> list[str]:
    body = []
    for title, members in (
        ("separable models", SEPARABLE),
        ("blocks", BLOCKS),
        ("decoupled layers", DECOUPLED),
    ):
        lines = [line for line in _lines(results) if line[0][0] in members]
        for rival, group in _rivals(results).items():
            for batch, threads in sorted({key[1:] for key, _ in lines}):
                found = (speed_up(rows, group) for key, rows in lines if key[1:] == (batch, threads))
                if ratios := [ratio for ratio in found if ratio]:
                    setting = f"batch {batch}" + (f", threads {threads}" if threads else "")
                    mean = _ratio(statistics.geometric_mean(ratios))
                    count = f"{len(ratios)} of {len(members)} {title}"
                    body.append([count, setting, rival, mean, f"{min(ratios):.2f}x"])
    return _table("Speed-up", ["over", "at", "against", "geometric mean", "least"], body)


def _notes(results: Results) -> list[str]:
    cases: dict[str, list[str]] = {}
    for row in results.rows.values():
        if row["status"] != "ok":
            reason = row.get("note") or f"its relative error is {row.get('error') or 'not finite'}"
            note = f"{row['engine']}: {row['status']} ({reason})"
            cases.setdefault(note, []).append(f"{row['model']}:{row['batch']}")
    notes = [
        f"- {note} for {', '.join(names) if len(names) < 5 else f'{len(names)} cases'}."
        for note, names in cases.items()
    ]
    runs = sorted({row["run"] for row in results.rows.values()})
    if len(runs) > 1:
        notes.append(f"- These figures come from {len(runs)} runs: {', '.join(runs)}.")
    return notes


def markdown(results: Results) -> str:
    def times(prefix: str) -> Callable[[Row], str]:
        return lambda row: f"{_number(row[f'{prefix}p50_us'])} / {_number(row[f'{prefix}p99_us'])}"

    versions = sorted({row["version"] for row in results.rows.values() if "version" in row})
    about = results.about
    tables: list[tuple[str, str, Callable[[Row], str]]] = [
        ("One pass: median µs", "p50_us", lambda row: _number(row["p50_us"])),
        ("One pass: p99 µs", "p99_us", lambda row: _number(row["p99_us"])),
        ("Host bytes to host scores: median / p99 µs", "end_to_end_p50_us", times("end_to_end_")),
        ("Memory: MiB", "memory_bytes", lambda row: _number(row["memory_bytes"] / 2**20)),
        ("Process start to first answer: s", "startup_s", lambda row: f"{row['startup_s']:.2f}"),
        ("Relative error against PyTorch in FP32", "error", lambda row: f"{row['error']:.1e}"),
    ]
    if any(len(row.get("rounds_us", [])) > 1 for row in results.rows.values()):
        tables.insert(
            1, ("One pass: best round, µs", "rounds_us", lambda row: _number(min(row["rounds_us"])))
        )
    lines = [f"{about['hardware']}; {', '.join([about['version'], *versions])}.", f"`{about['command']}`", ""]
    for table in reversed(tables):  # a terminal keeps the end in view
        lines += _field_table(results, *table)
    return "\n".join([*lines, *_means(results), *_notes(results)]).rstrip() + "\n"


def chart(results: Results, path: Path) -> bool:
    """Bars of the speed-up over the first rival. False if there is none."""
    from matplotlib.figure import Figure

    rival, group = next(iter(_rivals(results).items()), ("", ()))
    bars = {key: ratio for key, rows in _lines(results) if (ratio := speed_up(rows, group))}
    if not bars:
        return False
    models = list(dict.fromkeys(key[0] for key in bars))
    settings = sorted({key[1:] for key in bars})
    figure = Figure(figsize=(8, 1.4 + 0.16 * (len(bars) + len(models))), layout="constrained")
    axes = figure.subplots()
    places = {key: index + models.index(key[0]) for index, key in enumerate(bars)}
    for batch, threads in settings:
        keys = [key for key in bars if key[1:] == (batch, threads)]
        label = f"batch {batch}" + (f", threads {threads}" if threads else "")
        drawn = axes.barh([places[key] for key in keys], [bars[key] for key in keys], 0.9, label=label)
        axes.bar_label(drawn, fmt="%.2f", padding=2, fontsize=7)
    middles = [statistics.mean(place for key, place in places.items() if key[0] == model) for model in models]
    axes.set_yticks(middles, models)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"times as fast as {rival} at its best\n{results.about['hardware']}")
    figure.legend(loc="outside upper center", ncols=min(len(settings), 6), frameon=False, fontsize=8)
    figure.savefig(path, dpi=130)
    return True
