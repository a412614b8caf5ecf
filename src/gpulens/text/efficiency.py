"""The lines of an explanation about kinds of kernel, arithmetic, and a server's phases."""

from collections.abc import Iterator

from gpulens.analysis.explain.results import DeviceTime, Efficiency, Phase
from gpulens.gpu.categories import OTHER, category_label
from gpulens.gpu.tensors import parse_inputs
from gpulens.text.layout import wrapped
from gpulens.wording import counted, duration_text, min_percent_text, percent_text, shortened

_MAX_CATEGORIES, _MAX_SHAPES = 5, 3
_MIN_CATEGORY_SHARE = 0.02
_WHOLE_SHARE, _MIN_COVERED_SHARE = 0.95, 0.5
# The rate of a smaller part of the work says nothing about the rest.
_MIN_TELLING_SHARE = 0.05
_MIN_EXCESS_SHARE = 0.02


def efficiency_lines(device: DeviceTime) -> Iterator[str]:
    if not device.categories:
        return
    yield ""
    yield from wrapped("Kernels   ", categories_text(device.categories))
    if text := arithmetic_text(device.efficiency):
        yield from wrapped("FLOPs     ", text)
    steps = device.run.steps
    for rate in device.efficiency.operators[:1]:
        if rate.above_roofline_ns >= _MIN_EXCESS_SHARE * device.steady.window_ns:
            excess = duration_text(rate.above_roofline_ns / (steps.count if steps else 1))
            module = f" in {shortened(rate.module, 40)}" if rate.module else ""
            yield from wrapped(
                "Roofline  ",
                f"{shortened(rate.name, 40)} {_first_shapes(rate.shapes)}{module} is "
                f"the furthest from it, by {excess}{f' a {steps.unit}' if steps else ''}, at "
                f"{percent_text(rate.share_of_peak)} of the {rate.bound} peak.",
            )


def phase_lines(device: DeviceTime) -> Iterator[str]:
    for phase in device.serving:
        text = batch_text(phase)
        if len(device.serving) > 1:
            computing = percent_text(phase.parts["compute"] / max(phase.window_ns, 1))
            text += f" The GPU computes for {computing}: {categories_text(phase.categories, 3)}."
            if phase.efficiency.mfu and (phase.efficiency.covered_share or 0) >= _WHOLE_SHARE:
                text += f" MFU is {percent_text(phase.efficiency.mfu)}."
        yield from wrapped(f"{phase.phase.capitalize():<10}", text)


def categories_text(categories_ns: dict[str, int], maximum: int = _MAX_CATEGORIES) -> str:
    total_ns = max(sum(categories_ns.values()), 1)
    shares = [(name, ns / total_ns) for name, ns in categories_ns.items() if name != OTHER]
    shown = [(category_label(n), share) for n, share in shares if share >= _MIN_CATEGORY_SHARE]
    shown = shown[:maximum]
    if (rest := 1 - sum(share for _, share in shown)) >= 0.005:
        shown.append(("the rest" if shown else "of no known kind", rest))
    return ", ".join(f"{label} {percent_text(share)}" for label, share in shown)


def batch_text(phase: Phase) -> str:
    parts = []
    for noun, requests, tokens in (
        ("prefill", phase.prefill_requests, phase.prefill_tokens),
        ("decode", phase.decode_requests, phase.decode_tokens),
    ):
        if requests:
            parts.append(counted(round(requests), noun))
            if tokens and tokens != requests:
                parts[-1] += f" ({counted(round(tokens), 'token')})"
    length = f"{'typically ' * (phase.steps > 1)}{duration_text(phase.median_ns)}"
    text = f"{counted(phase.steps, 'step')} of {length}"
    if parts:
        text += f", with {' and '.join(parts)}{' on average' * (phase.steps > 1)}"
    return text + (f": {phase.tokens_per_s:,.0f} tokens/s." if phase.tokens_per_s else ".")


def arithmetic_text(found: Efficiency) -> str | None:
    # A kernel's name does not tell the two 16-bit types apart.
    is_by_name = found.precision == "fp16" and not found.tflops_per_s
    precision = "16-bit" if is_by_name else (found.precision or "").upper()
    peak = f"the {found.gpu}'s {precision} peak" if found.gpu else "the given peak"
    peak += f" of {found.peak_tflops:,.0f} TFLOP/s" if found.peak_tflops else ""
    no_peak = "This GPU's peak for that precision is unknown: give --peak-tflops."
    if found.flops_source == "given":
        return (
            f"MFU is {percent_text(found.mfu)} of {peak}, from the FLOPs given."
            if found.mfu
            else no_peak
        )
    if found.covered_share is None:
        return None
    largest = f", mostly in {shortened(found.largest_unknown, 50)}" if found.largest_unknown else ""
    if not found.tflops_per_s or found.covered_share < _MIN_TELLING_SHARE:
        if found.has_shapes:
            return (
                f"Unknown for {percent_text(1 - found.covered_share)} of the time in matrix "
                f"kernels{largest}. For MFU, give --flops-per-step."
            )
        return (
            "Unknown, as the capture has no shapes. Give --flops-per-step or, in PyTorch, record "
            "with `record_shapes=True` or (on NVIDIA GPUs) `gpulens profile --pytorch`."
        )
    is_whole = found.covered_share >= _WHOLE_SHARE
    text = f"Matrix operators{'' if is_whole else ' with known shapes'} run at "
    text += f"{found.tflops_per_s:,.{1 if found.tflops_per_s < 100 else 0}f} TFLOP/s"
    text += (
        f", {percent_text(found.share_of_peak)} of {peak}."
        if found.share_of_peak
        else f". {no_peak}"
    )
    if found.mfu and found.covered_share >= _MIN_COVERED_SHARE:
        mfu = percent_text(found.mfu) if is_whole else min_percent_text(found.mfu)
        text += f" Over the whole time, MFU is {mfu}."
    if not is_whole:
        text += f" No FLOPs are known for {percent_text(1 - found.covered_share)} of the time in "
        text += f"matrix kernels{largest}."
    return text


def _first_shapes(shapes: str | None) -> str:
    listed = [str(shape) for shape in parse_inputs(shapes, None, None).shapes if shape]
    return shortened(" ".join(listed[:_MAX_SHAPES]), 60)
