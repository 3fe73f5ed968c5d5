"""Evaluation in training mode, or training that was left in evaluation mode.

A call counts as evaluation if its results reach no backward pass, and are read out after being held against other data,
or inside a function with a name such as `evaluate`. Results that are averaged over several calls on one input, as in
Monte Carlo dropout, are left alone. So is a figure of the training batch between two updates, unless a function such as
`test` computes it, as where a graph network is given the whole graph each time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.training.mistake import fields, mistake

KINDS = ("wrong-mode",)
_EVALUATES = re.compile(r"eval|valid|(^|_)(val|test)$|predict|infer|accuracy|score", re.I)
_TESTS = re.compile(r"(?!.*train).*(eval|valid|(^|_)(val|test)$)", re.I)
_SAMPLES = re.compile(r"(^|_)mc|monte|uncertain|bayes|adapt|tent|calibrat|(^|_)bn", re.I)
_EFFECTS = {
    "dropout": "dropout zeroes values at random, so the results are worse than the model's, and vary",
    "batch statistics": "batch norm uses each batch's own statistics, and takes them into its running ones",
}


def judge(record: Record) -> Iterator[Finding]:
    for _, event in record.events(events.Evaluation):
        functions, forced = event["functions"], event["forced_at"]
        is_named = any(map(_EVALUATES.search, functions)) and event["repeats"] < 2 and not event["asks_for_mode"]
        if not (event["compared_at"] or is_named) or event["is_sampled"] or any(map(_SAMPLES.search, functions)):
            continue
        if event["in_step"] and not any(map(_TESTS.match, functions[:1])):
            continue
        if forced and re.search(r"training\s*=\s*(True|[\w.]+ or )|,\s*True\)", forced["source"] or ""):
            continue
        title, fix = (
            f"{event['model']} is evaluated in training mode",
            "call model.eval() before, and model.train() after",
        )
        if forced:
            title = "Dropout is active although the model is in evaluation mode"
            fix = "pass training=self.training, or use an nn.Dropout made in __init__, so that eval() reaches it"
            if "attention" in (forced["source"] or ""):
                fix = "pass dropout_p=p if self.training else 0.0: eval() does not reach this call"
        places = {"drops values": forced, "calls the model": event["site"], "reads the result": event["read_at"]}
        lines = ["its results are read out, and reach no backward pass", *(_EFFECTS[one] for one in event["layers"])]
        yield mistake(KINDS[0], event, title, places, lines, [fix], fields(event, "layers", "calls"))
    for _, left in record.events(events.EvalMode):
        title = f"{left['model']} goes on training in evaluation mode"
        lines = [f"this call began in training mode, and now trains without its {' and '.join(left['layers'])}"]
        places = {"trains": left["site"], "switched to evaluation": left["switched"]}
        fixes = ["call model.train() at the start of each epoch, after the evaluation"]
        yield mistake(KINDS[0], left, title, places, lines, fixes, fields(left, "layers"))
