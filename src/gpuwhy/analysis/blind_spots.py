"""Lists what a run did not check, so that silence is never taken for health."""

from __future__ import annotations

from collections.abc import Iterator

from gpuwhy.analysis import wording
from gpuwhy.analysis.findings import Missing
from gpuwhy.format import events
from gpuwhy.format.settings import OLDEST_TORCH
from gpuwhy.record.reader import Record

MAX_RANKS = 1 << 20
_WITHOUT_STACKS = {
    "missing": "The lines at which the job stands: py-spy is not installed. `pip install py-spy` beside gpuwhy.",
    "forbidden": "The lines at which the job stands: the system forbids tracing it. Its owner can run this under sudo, "
    "allow it with `sudo sysctl kernel.yama.ptrace_scope=0`, or give the container `--cap-add SYS_PTRACE`.",
}
_ALWAYS = (
    "Arithmetic outside torch, on integers, in workers, Triton kernels or extensions; mistakes in compiled code; your "
    "choice of model and settings; stream races (`gpuwhy races`); speed."
)


def of_run(record: Record) -> list[str]:
    spots = [*_unwatched(record), *of_any_command(record), *of_stacks(record)]
    if was_watched(record):
        spots += [*_depth(record), _audit(record), _ALWAYS]
    elif "no_tracer" in record.manifest:
        spots.append(f"The kernel behind a native program's crash: {record.manifest['no_tracer']}")
    return spots


def of_any_command(record: Record) -> list[str]:
    spots = [*_too_old(record), *_ending(record), *map(Missing, _damage(record))]
    for device in dict.fromkeys(event["device"] for _, event in record.events(events.UnwatchedDevice)):
        spots.append(Missing(f"Everything on the {device} device: gpuwhy watches only CUDA GPUs and the CPU."))
    for _, event in record.events(events.ProbeFailed):
        spots.append(Missing(f"A probe failed and switched off ({event['what']}): {event['error']}"))
    return spots + [str(event["text"]) for _, event in record.events(events.BlindSpot)]


def of_stacks(record: Record) -> list[str]:
    problems = {one["problem"] for _, hang in record.events(events.Hang) for one in hang["processes"]}
    return [Missing(text) for problem, text in _WITHOUT_STACKS.items() if problem in problems]


def of_the_job(record: Record) -> list[str]:
    joined = [event for _, event in record.events(events.Rank)]
    size = min(max((event.get("size", 0) for event in joined), default=0), MAX_RANKS)
    ranks = set(range(size)) - {event["rank"] for event in joined}
    launchers = ((record.manifest.get("job") or {}).get("size") or 0) - len(record.parts)
    spots: list[str] = []
    if ranks or launchers > 0:
        whose = f"on {wording.ranks(ranks)}" if ranks else f"under {wording.counted(launchers, 'more launcher')}"
        how = "gpuwhy report merges the folders of several hosts."
        spots.append(Missing(f"Everything {whose}: no record of theirs is here. {how}"))
    unfinished = sum(part.exit is None for part in record.parts)
    if unfinished and record.exit is not None:
        spots.append(Missing(f"The end of {wording.counted(unfinished, 'launcher')}: still running, or killed."))
    return spots


def was_watched(record: Record) -> bool:
    return any(event["watched"] for _, event in record.events(events.Torch))


def _pythons(record: Record) -> dict[str, bool]:
    """The version of each Python that loaded the hook, and whether the probes support it."""
    versions = [
        name.removeprefix("started-python-") for name in sorted(record.markers) if name.startswith("started-python-")
    ]
    return {version: tuple(map(int, version.split("."))) >= (3, 10) for version in versions}


def _too_old(record: Record) -> list[str]:
    """An old Python beside a watched one is usually a helper script, and an old torch never is."""
    text = "Everything under {} {}: it ran unwatched, since the probes need {}."
    pythons = [version for version, is_supported in _pythons(record).items() if not is_supported]
    torches = [event for _, event in record.events(events.Torch) if not event["watched"]]
    return [
        *(text.format("Python", version, "3.10") for version in pythons),
        *(Missing(text.format("torch", event["version"], ".".join(map(str, OLDEST_TORCH)))) for event in torches),
    ]


def _unwatched(record: Record) -> list[str]:
    pythons = _pythons(record)
    if record.events(events.Torch) or any(_lost_journals(record)):
        return []
    if "started-tracer" in record.markers:
        return ["In a native program, all but crashes: wrong values, and races (`gpuwhy races` finds those)."]
    if not pythons:
        return [
            "Everything: no Python process loaded gpuwhy's hook. The program is not Python, runs it with -I, -E or -S, "
            "or clears PYTHONPATH."
        ]
    if any(pythons.values()) and not record.events(events.ProbeFailed):
        return ["Everything: the program never imported torch, or did so only where the hook is skipped (-I, -E, -S)."]
    return []


def _ending(record: Record) -> Iterator[str]:
    if record.exit is None:
        yield Missing("The end of the run: the program is still running, or gpuwhy was killed before it ended.")
    elif record.was_interrupted:
        yield Missing("The rest of the run: the program was interrupted.")
    elif record.events(events.DeviceStuck):
        yield Missing("The last steps: the GPU was still busy when the program ended, and could not be read.")
    elif record.manifest["command"] == "run" and was_watched(record) and not record.events(events.End):
        yield Missing("The last step: the program was killed, or left by os._exit.")
    is_known = record.events(events.Crash) or record.was_stopped or record.was_interrupted
    if record.program_failed and not (is_known or (record.exit or {}).get("stderr_was_read")):
        yield "The program's own messages: gpuwhy reads them only from a file. Add `2> log`, or use `gpuwhy explain`."


def _damage(record: Record) -> Iterator[str]:
    if "incomplete" in record.markers:
        yield "Part of the run: the record's folder became full or unwritable, or was deleted."
    for name in _lost_journals(record):
        yield f"Events of {name}: its journal was deleted or cut short."
    for journal in record.journals.values():
        if journal.is_torn:
            yield f"The last event of {journal.name}: the file is torn off there."
        if journal.damaged_lines:
            yield f"{wording.counted(journal.damaged_lines, 'damaged line')} in {journal.name}."
        if journal.last(events.JournalFull):
            yield f"Later events of {journal.name}: its journal reached its size limit."


def _lost_journals(record: Record) -> Iterator[str]:
    """The launcher noted how much of each it had read."""
    for part in record.parts:
        for name, size in (part.exit or {}).get("journals", {}).items():
            if name not in part.journals or part.journals[name].offset < size:
                yield name


def _audit(record: Record) -> str:
    totals = [event for _, event in record.events(events.Audit)]
    if not totals:
        return "Results that are wrong but finite."
    seen, audited, waiting, graphs, passed = (
        sum(int(one[name]) for one in totals)
        for name in ("signatures", "audited", "waiting", "graphs", "graphs_audited")
    )
    parts = [f"Wrong but finite results beyond the audit, which took {audited} of {seen} operator signatures"]
    parts[0] += f" ({audited / seen:.0%})" if seen else ""
    if graphs:
        parts.append(f"{passed} of {wording.counted(graphs, 'compiled graph')} too, but no backward pass around them")
    if waiting:
        parts.append(f"no time for {waiting}, which --deep would audit")
    lists = {
        "no reference for": [one["no_reference"] for one in totals],
        "no room for": [one["too_large"] for one in totals],
        "only zeros from": [one.get("only_zeros", []) for one in totals],
        "NaN or Inf from": [one.get("not_finite", []) for one in totals],
    }
    for label, listed in lists.items():
        names = sorted({wording.operator(name) for some in listed for name in some})
        parts += [f"{label} {', '.join(names[:12])}" + f" and {len(names) - 12} more" * (len(names) > 12)] * bool(names)
    return "; ".join(parts) + "."


def _depth(record: Record) -> list[str]:
    settings = record.settings
    if settings.get("deep_from") == 0:
        return []
    spots = ["After the first steps, a NaN or Inf that reached no loss, gradient, weight, buffer or result."]
    if not settings.get("replay", True):
        spots.append("The origin of a NaN after the first steps: --no-replay forbids the replay that finds it.")
    return spots
