"""Compares the native and the shared results of PyTorch's cases, and describes them in few lines."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy

SAME = "same bits"
VARIES = "within rounding, and nondeterministic natively"
ROUNDING = "within rounding"
UNSTABLE = "not comparable, since native runs differ widely"
NATIVE_FAULT = "no native result"
RAISES = "raises an error"
ENDS = "no result"
DIFFERS = "differs silently"
# From the best to the worst. A case gets the worst verdict of its values.
ORDER = [SAME, VARIES, ROUNDING, UNSTABLE, NATIVE_FAULT, RAISES, ENDS, DIFFERS]
AGREEING = ORDER[:3]


@dataclass
class Verdict:
    """Cases with the same kind and `cause` are reported together, with the `detail` of the first one."""

    kind: str
    cause: str = ""
    detail: str = ""


def gpuvm_lines(case):
    return list(dict.fromkeys(re.findall(r"gpuvm: .*", case.log)))


def end_of(log):
    """Returns the last lines before a crash or a hang, and the innermost native frames and Python frames."""
    before, *stacks = re.split(r"^(?:SIG[A-Z]+\(\d+\), PID|Fatal Python error|Timeout \()", log, flags=re.MULTILINE)
    lines = [line.strip()[:300] for line in before.splitlines() if line.strip(" ^~") and "gpuvm: " not in line][-4:]
    if not stacks:
        return lines
    native = re.findall(r"frame #\d+: (?:<unknown function> )?(.*) \(0x\w+ in .*/(.*)\)", stacks[0])
    # The first three frames handle the signal.
    lines.append(", ".join(f"{file} {place.split('(')[0][-50:]}" for place, file in native[3:11]))
    frames = [re.findall(r'File ".*?([^/]*)", line (\d+) in', thread) for thread in stacks[-1].split("most recent")]
    places = dict.fromkeys(f"{file}:{line}" for file, line in [*frames[:2][-1][:2], *frames[-1][:5]])
    return [*filter(None, lines), f"in {', '.join(places)}"]


def failure(kind, case, paths=("",)):
    """Returns the verdict for a case that has no result or has an error at one of `paths`, or else None."""
    errors = {path: text for path, text in case.runs[0]["errors"].items() if path in paths} if case.runs else {}
    said = gpuvm_lines(case)[:3]
    if case.ending:
        return Verdict(ENDS if kind == RAISES else kind, "\n".join([case.ending, *said]), "\n".join(end_of(case.log)))
    for path, text in errors.items():
        message, places = text.rsplit("\n", 1)
        return Verdict(kind, "\n".join([message, *said]), f"{path} {places}".strip())
    return None


def distance(one, other):
    """Returns the largest difference of two arrays as a part of the largest value, or None for the same bits."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return numpy.inf
    if one.tobytes() == other.tobytes():
        return None
    if one.dtype.kind != "f":
        return numpy.inf
    finite = numpy.isfinite(one) & numpy.isfinite(other)
    if not numpy.array_equal(one[~finite], other[~finite], equal_nan=True):
        return numpy.inf
    one, other = one[finite].astype(float), other[finite].astype(float)
    return numpy.abs(one - other).max(initial=0) / max(numpy.abs(one).max(initial=0), 1e-30)


def compare_value(path, native, shared):
    expected, tolerance = native.runs[0]["values"][path]
    found = shared.runs[0]["values"][path][0]
    apart = distance(expected, found)
    if apart is None:
        return Verdict(SAME)
    repeats = [distance(expected, run["values"][path][0]) for run in native.runs[1:] if path in run["values"]]
    repeats = [spread for spread in repeats if spread is not None]
    if tolerance and apart <= tolerance:
        return Verdict(VARIES if repeats or native.runs[0]["varies"] else ROUNDING)
    kind = UNSTABLE if any(spread > tolerance for spread in repeats) else DIFFERS
    first = (expected != found).argmax() if expected.shape == found.shape and expected.size else 0
    return Verdict(kind, "\n".join(gpuvm_lines(shared)[:3]),
                   f"{path} is off by {apart:.1e}; from item {first}: native {expected.shape} "
                   f"{expected.ravel()[first:first + 3]}, shared {found.shape} {found.ravel()[first:first + 3]}")


def compare(native, shared):
    """Returns the verdict on one case. A part that raises an error natively must raise one through the share too."""
    if fault := failure(NATIVE_FAULT, native) or failure(RAISES, shared):
        return fault
    expected, found = native.runs[0], shared.runs[0]
    if fault := failure(RAISES, shared, found["errors"].keys() - expected["errors"].keys()):
        return fault
    if odd := expected["values"].keys() ^ found["values"].keys():
        return Verdict(DIFFERS, detail=f"only one side has a value for {min(odd)}")
    if not expected["values"]:
        return failure(NATIVE_FAULT, native, expected["errors"]) or Verdict(NATIVE_FAULT, "has no samples")
    return max((compare_value(path, native, shared) for path in expected["values"]),
               key=lambda verdict: ORDER.index(verdict.kind))


def compare_all(native, shared):
    """Returns the verdict for each name. A case that only one side has is the failed start or exit of a process."""
    return {name: compare(native[name], shared[name]) if name in native and name in shared
            else failure(NATIVE_FAULT, native[name]) or Verdict(ENDS, "did not run") if name in native
            else failure(RAISES, shared[name]) or Verdict(NATIVE_FAULT, "did not run")
            for name in {**shared, **native}}


def counts(verdicts):
    counted = Counter(verdict.kind for verdict in verdicts.values())
    return "; ".join(f"{counted[kind]} {kind}" for kind in ORDER if counted[kind])


def report(verdicts, most_names=12):
    """Returns a paragraph for each cause, the worst first, for all cases whose bits are not the same."""
    groups = defaultdict(list)
    for name, verdict in sorted(verdicts.items(), key=lambda item: -ORDER.index(item[1].kind)):
        if verdict.kind != SAME:
            groups[verdict.kind, verdict.cause].append(name)
    lines = []
    for (kind, cause), names in groups.items():
        more = f" and {len(names) - most_names} more" if len(names) > most_names else ""
        lines.append(f"{kind}: {' '.join(names[:most_names])}{more}")
        details = [f"{name}: {verdicts[name].detail}" for name in names[:1 if cause else 6] if verdicts[name].detail]
        lines += [f"    {line}" for text in (cause, *details) for line in text.splitlines()]
    return "\n".join(lines)
