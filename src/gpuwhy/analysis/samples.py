"""Names the sample of the dataset that a finding stems from."""

from __future__ import annotations

from typing import Any

from gpuwhy.analysis.findings import Finding, Location


def add_to(finding: Finding, sample: dict[str, Any] | None) -> None:
    if not sample:
        return
    which = (
        f"row {sample['row']} of the batch" if sample["index"] is None else f"sample {sample['index']} of the dataset"
    )
    if sample.get("among"):
        which += f", which holds samples {', '.join(map(str, sample['among']))} in an order of its own"
    link = "all bad results belong to" if sample.get("by_row") else "it stems from"
    finding.explanation.append(f"{link} {which}" + f", in field {sample['field']}" * bool(sample["field"]))
    finding.evidence |= {"sample": sample["index"], "field": sample["field"]}
    known = {(place.file, place.line) for place in (finding.location, *finding.related) if place}
    places = (Location.of(sample["read"], "gives the sample"), Location.of(sample["site"], "takes the batch"))
    finding.related += [place for place in places if place and (place.file, place.line) not in known]
