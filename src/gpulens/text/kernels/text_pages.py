"""The pages as plain text."""

import posixpath
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import TextIO

from gpulens.analysis.kernels.advice import Advice, advise, unchecked_rules
from gpulens.analysis.kernels.baseline import compare_launches
from gpulens.analysis.kernels.entries import OTHER_METRICS, MetricRow
from gpulens.analysis.kernels.kernel import Kernel
from gpulens.analysis.kernels.source import Hotspot, SourceReader
from gpulens.analysis.kernels.stalls import stall_text
from gpulens.analysis.kernels.summary import grouped, spread_of
from gpulens.findings.finding import Finding
from gpulens.gpu.metrics import names
from gpulens.text.kernels.view import View, change_text
from gpulens.text.kernels.work import comparison_sentences, work_sentences
from gpulens.wording import counted, duration_text, printable

_WIDTH = 100
_MAX_TITLE_CHARS = 160
_MAX_HOTSPOTS, _MAX_REASONS = 30, 2
_MAX_BRIEF_LINES, _MAX_BRIEF_KERNELS, _MAX_OTHER_METRICS = 200, 10, 40
_NOTHING = "No verdict, and nothing found in the metrics that there are."
_NOTHING_FOR_CALLER = "It is a library's kernel, and nothing is known against its call."


def _write(output: TextIO, lines: Iterable[str]) -> None:
    output.writelines(printable(line).rstrip() + "\n" for line in lines)


def table(rows: Sequence[Sequence[str]], alignments: str, indent: str = "    ") -> Iterator[str]:
    """Yields aligned lines. `alignments` has a < or > for each column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, alignments, widths, strict=False)
        yield indent + "  ".join(f"{cell:{align}{width}}" for cell, align, width in cells)


def _title(kernel: Kernel, launches: int = 1) -> str:
    row, duration_ns = kernel.row, kernel.duration_ns
    summed = kernel.get(names.SUMMED_LAUNCHES, *[names.TIMELINE_LAUNCHES] * kernel.is_traced) or 1
    mean_of = f" (the mean of {summed:,.0f} launches)" * (summed > 1)
    name = row["name"] if len(row["name"] or "") <= _MAX_TITLE_CHARS else kernel.name
    gpu = row["device_name"] or (row["compute_capability"] and f"CC {row['compute_capability']}")
    facts = [
        f"{name} {kernel.shape}".strip(),
        duration_ns is not None and duration_text(duration_ns) + mean_of,
        gpu,
        row["pid"] and f"process {row['pid']}",
        launches > 1 and f"and {counted(launches - 1, 'launch', 'launches')} like it",
    ]
    return f"[{kernel.number}] {', '.join(str(fact) for fact in facts if fact)}"


def _paragraph(text: str, first: str = "  ", later: str = "    ") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _finding(found: Finding, kernel_name: str, marker: str) -> Iterator[str]:
    message = found.message.replace(kernel_name, "It", 1) if kernel_name else found.message
    tag = f"[{found.id}{'' if found.certain else ', likely'}]"
    yield from _paragraph(f"{message} {tag}", f"  {marker} ", "     ")
    for label, text in (("evidence", found.evidence), ("fix", found.fix)):
        yield from _paragraph(f"{label}: {text}", "     ", "       ") if text else ()


def _advice(view: View, advice: Advice) -> Iterator[str]:
    kernel = advice.kernel
    if view.counterparts is not None:
        yield from _paragraph(_comparison(kernel, view.counterparts.get(kernel.event_id)))
    for sentence in work_sentences(kernel.work):
        yield from _paragraph(sentence)
    if verdict := advice.verdict:
        general = "" if advice.suggestions else f" {verdict.fix}"
        yield from _paragraph(f"{verdict.id.capitalize()}. {verdict.evidence}{general}")
    for place, (found, _) in enumerate(advice.suggestions, 1):
        yield from _finding(found, kernel.name, f"{place}.")
    if not verdict and not advice.suggestions:
        yield f"  {_NOTHING_FOR_CALLER if kernel.is_from_library else _NOTHING}"


def _comparison(kernel: Kernel, old: Kernel | None) -> str:
    if old is None:
        return "The baseline has no kernel like this one."
    told = " ".join(comparison_sentences(compare_launches(kernel, old)))
    return f"Against the baseline's [{old.number}] {old.name}: {told or 'no change is known.'}"


def _metrics(
    view: View, kernel: Kernel, entries: Iterable[MetricRow], by_label: bool
) -> Iterator[str]:
    rows = []
    for _, label, name, (value, unit, origin) in entries:
        number, _, shown_unit = view.text(value, unit).partition(" ")
        is_text = isinstance(value, str)
        row = [
            label if by_label else name,
            *(("", str(value)[:_WIDTH]) if is_text else (number, shown_unit)),
            origin,
        ]
        if view.counterparts:
            before = view.before(kernel, name)
            row += [
                "" if before is None else f"was {view.text(before, unit)}",
                change_text(kernel.get(name), before),
            ]
        rows.append(row)
    yield from table(rows, "<><<<>")


def _unchecked(view: View) -> Iterator[str]:
    if found := unchecked_rules(view.advice):
        yield from _paragraph(f"{found.message} {found.fix}", "", "  ")


def details(view: View, output: TextIO) -> None:
    _write(output, _details(view, is_brief=False))


def _details(view: View, is_brief: bool) -> Iterator[str]:
    for advice in view.advice:
        yield from (_title(advice.kernel), *_advice(view, advice), "")
        for title, group in groupby(view.entries(advice.kernel), key=lambda entry: entry.section):
            entries = list(group)
            if is_brief and title == OTHER_METRICS and len(entries) > _MAX_OTHER_METRICS:
                yield f"  {len(entries):,} more metrics: `--page details` shows them."
            else:
                yield from (f"  {title}", *_metrics(view, advice.kernel, entries, True))
        yield ""
    yield from _unchecked(view)


def brief(view: View, output: TextIO) -> None:
    """Writes the details if they fit a few screens, and otherwise advice on the longest kernels."""
    lines = list(islice(_details(view, is_brief=True), _MAX_BRIEF_LINES + 1))
    if len(lines) <= _MAX_BRIEF_LINES:
        return _write(output, lines)
    groups = _alike(view)
    groups.sort(key=lambda group: -sum(each.kernel.duration_ns or 0 for each in group))
    _write(output, _advice_lines(view, groups[:_MAX_BRIEF_KERNELS]))
    if hidden := len(groups[_MAX_BRIEF_KERNELS:]):
        _write(output, [f"{counted(hidden, 'shorter kernel')}: `--page advice` shows all."])
    return _write(output, ["For the metrics, choose a kernel with -k, or add `--page details`."])


def advice_page(view: View, output: TextIO) -> None:
    _write(output, _advice_lines(view, _alike(view)))


def _alike(view: View) -> list[list[Advice]]:
    groups: dict[object, list[Advice]] = {}
    for advice in view.advice:
        outcome = (advice.verdict and advice.verdict.id, *(f.id for f, _ in advice.suggestions))
        key = (advice.kernel.row["name"], advice.kernel.shape, outcome)
        groups.setdefault(key, []).append(advice)
    return list(groups.values())


def _advice_lines(view: View, groups: list[list[Advice]]) -> Iterator[str]:
    for group in groups:
        # The last launch is shown, since it is the least likely to be a warm-up.
        yield from (_title(group[-1].kernel, len(group)), *_advice(view, group[-1]), "")
    yield from _unchecked(view)


def raw(view: View, output: TextIO) -> None:
    for kernel in (advice.kernel for advice in view.advice):
        entries = sorted(view.entries(kernel, with_attributes=True), key=lambda entry: entry.name)
        _write(output, [_title(kernel), *_metrics(view, kernel, entries, False), ""])


def source(view: View, output: TextIO) -> None:
    reader, has_any = SourceReader(view.store), False
    for kernel in (advice.kernel for advice in view.advice):
        code = reader.code_of(kernel.event_id)
        if code.instructions:
            has_any = True
            total = sum(spot.stalls.total() for spot in code.instructions)
            # The notes come first, since they say why a column below is empty.
            _write(output, [_title(kernel), *(f"  {note}" for note in code.notes)])
            _write(output, [*_hotspots("line", code.lines, total)])
            _write(output, [*_hotspots("instruction", code.instructions, total), ""])
    if not has_any:
        _write(output, ["No launch has PC samples. Measure with `--section SourceCounters`."])


def _hotspots(noun: str, spots: list[Hotspot], total: int) -> Iterator[str]:
    hottest = sorted(spots, key=lambda spot: -spot.stalls.total())[:_MAX_HOTSPOTS]
    rows = [["Offset", "Line", "Samples", "Share", "Mostly", ""]]
    for spot in hottest:
        count = spot.stalls.total()
        reasons = [
            f"{stall_text(reason)} {samples / count:.0%}"
            for reason, samples in spot.stalls.most_common(_MAX_REASONS)
        ]
        offset = "" if spot.offset is None else f"{spot.offset:#06x}"
        line = f"{posixpath.basename(spot.file)}:{spot.line}" if spot.file else ""
        rows.append(
            [
                offset,
                line,
                f"{count:,}",
                f"{count / total:.1%}",
                "; ".join(reasons),
                spot.text[:_WIDTH],
            ]
        )
    if spots:
        rest = f": the {len(hottest)} hottest of {len(spots):,}; --csv has all" * (
            len(spots) > len(hottest)
        )
        yield f"  By {noun}{rest}"
        skipped = noun == "line"
        yield from table([row[skipped:] for row in rows], "<<>><<"[skipped:])


def summary(view: View, by: str, output: TextIO) -> None:
    for title, kernels in grouped(
        view.store, [advice.kernel for advice in view.advice], by
    ).items():
        rows = [["", "Minimum", "Average", "Maximum", ""]]
        for _, label, name, metric in view.entries(kernels[-1]):
            if spread := spread_of(kernels, name):
                rows.append(
                    [label, *(view.text(value, metric.unit) for value in spread), metric.origin]
                )
        heading = f"{title}: {counted(len(kernels), 'launch', 'launches')}"
        _write(output, [heading, *_advice(view, advise(kernels[-1])), *table(rows, "<>>><"), ""])


PAGES: dict[str, Callable[[View, TextIO], None]] = {
    "details": details,
    "advice": advice_page,
    "raw": raw,
    "source": source,
}
