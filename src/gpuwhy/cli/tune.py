"""gpuwhy tune"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import click

from gpuwhy.analysis.privacy import private_arguments
from gpuwhy.analysis.trials import Trial
from gpuwhy.cli import output, watching
from gpuwhy.errors import GpuwhyError
from gpuwhy.format.masking import mask_text
from gpuwhy.format.settings import Settings
from gpuwhy.launch import command
from gpuwhy.record import folder
from gpuwhy.render import json_report
from gpuwhy.render.text import Printer
from gpuwhy.rules.tuning import saved
from gpuwhy.rules.tuning.candidates import NAMES
from gpuwhy.rules.tuning.report import report_on
from gpuwhy.rules.tuning.search import Search

PATIENCE, COMPILING_SECONDS = 3, 120  # A trial may take this many times as long as the first, and compiling more.


@click.command(context_settings=watching.PASSES_ON_OPTIONS)
@click.option(
    "--budget", type=click.IntRange(min=1), default=300, show_default=True, metavar="SECONDS", help="For all trials."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=0.02,
    show_default=True,
    metavar="SHARE",
    help="How far the losses or results may move.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="CHANGE",
    type=click.Choice(NAMES),
    help="Try only this change. It can be repeated.",
)
@click.option("--network", is_flag=True, help="Let the trials use the network, and so write to remote storage.")
@click.option("--yes", is_flag=True, help="Go on where the trials' writes cannot be kept from your files.")
@output.record_option("A new folder in which to keep the report and the diff.")
@output.json_option
@click.argument("program", nargs=-1, type=click.UNPROCESSED)
def tune(
    program: tuple[str, ...],
    budget: int,
    tolerance: float,
    only: tuple[str, ...],
    network: bool,
    yes: bool,
    wanted: Path | None,
    json_file: Path | None,
) -> None:
    """Find the edits that make a program faster and leave its results, by short trials. Your files are not changed.

    PROGRAM is `train.py ARGS`, `-m MODULE ARGS` or any command. It is started several times.
    """
    output.require_linux("tune")
    from gpuwhy.launch.tuning.running import Runner

    runner, printer = Runner(command.resolve(list(program), "tune"), network), Printer(sys.stderr)
    output.require_writable(json_file, inside=wanted)
    if obstacle := runner.obstacle():
        _ask_first(obstacle, yes)
        runner.is_isolated = False
    summary = {"command": "tune", "program": list(program), "directory": os.getcwd()}
    kept = wanted and folder.create(wanted, {**summary, "started": time.time()})
    where = "What it writes goes to a scratch folder" if runner.is_isolated else "It may overwrite its files"
    printer.line(("gpuwhy: ", "bold"), f"the program will be started several times, for up to {budget} s. {where}.")
    deadline, durations = time.monotonic() + budget, list[float]()

    def run(changes: tuple[str, ...], seed: int | None, steps: int | None) -> Trial | None:
        began, usual = time.monotonic(), durations[0] if durations else 0.0
        if deadline - began < usual:
            return None
        printer.line(
            (
                f"  trial {len(durations) + 1}: {', '.join(changes) or 'unchanged'}" + f", seed {seed}" * bool(seed),
                "dim",
            )
        )
        limit = (
            PATIENCE * usual + (COMPILING_SECONDS if {"compile", "cuda-graphs"} & {*changes} else 10)
            if usual
            else budget
        )
        trains = any(plain.trains for plain in search.plains)
        settings = Settings(command="tune", changes=changes, seed=seed, steps=steps, trains=trains)
        trial = runner.run(settings, min(limit, deadline - began))
        durations.append(time.monotonic() - began)
        return trial

    search: Search = Search(run, tolerance, lambda text: printer.line((f"    {text}", "dim")), only)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        search.proceed()
    report = report_on(search, {**summary, "record": kept and str(kept)})
    report.private = private_arguments(program)
    printer.report(report)
    output.write_json(report, json_file)
    if kept:
        folder.write_private(kept / saved.REPORT, json_report.render(report))
        folder.write_private(kept / saved.DIFF, mask_text(report.summary.get("tuning", {}).get("diff", "")))
        folder.write_json(kept / folder.EXIT, {"status": 0})


def _ask_first(obstacle: str, yes: bool) -> None:
    problem = f"this system does not let gpuwhy keep the trials' writes apart ({obstacle})"
    question = f"gpuwhy: {problem}. They may overwrite your checkpoints and logs. Go on?"
    if not yes and not (sys.stdin is not None and sys.stdin.isatty() and click.confirm(question, err=True)):
        raise GpuwhyError(f"{problem}. Point the program at a scratch folder, and add --yes.")
