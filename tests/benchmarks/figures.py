"""The arithmetic of the table, and the table."""

import math
import statistics
from dataclasses import dataclass

HEAD = (
    "| Work | trueup | Compared with | Ratio | Target | Verdict |",
    "|---|---|---|---|---|---|",
)
MACHINE = "Measured on "
_VERDICTS = {True: "met", False: "**missed**", None: ""}


def percentile(samples, share):
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(math.ceil(len(samples) * share / 100), 1) - 1]


def number(value):
    """Three significant digits, or all that are before the point."""
    digits = 2 - math.floor(math.log10(value)) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


def spread(rounds, unit):
    """The median, then the least and the most."""
    middle = f"{number(statistics.median(rounds))}{unit}"
    if len(rounds) == 1:
        return f"{middle} (once)"
    return f"{middle} ({number(min(rounds))} to {number(max(rounds))})"


def ratios(above, below):
    """Round by round. What was measured once stands against each round of the other."""
    count = max(len(above), len(below))
    above, below = (rounds * count if len(rounds) == 1 else rounds for rounds in (above, below))
    return [top / bottom for top, bottom in zip(above, below, strict=True)]


@dataclass(frozen=True)
class Target:
    words: str
    least: float = 0
    most: float = math.inf
    inverted: bool = False
    """The ratio is the peer's figure over ours."""


def at_least(times):
    return Target(f"at least {times:g}x", least=times)


def at_most(times):
    return Target(f"at most {times:g}x", most=times)


def faster(times):
    return Target(f"{times:g}x faster", least=times, inverted=True)


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool | None

    def line(self):
        cells = self.work, self.ours, self.theirs, self.ratio, self.target
        return f"| {' | '.join(cells)} | {_VERDICTS[self.met]} |"


def compared(work, unit, ours, peer, theirs, target):
    """The verdict is on the median of the rounds' ratios."""
    found = ratios(theirs, ours) if target.inverted else ratios(ours, theirs)
    met = target.least <= statistics.median(found) <= target.most
    beside = f"{peer}: {spread(theirs, unit)}"
    return Row(work, spread(ours, unit), beside, spread(found, "x"), target.words, met)


def bounded(work, unit, ours, limit, *, inclusive=False):
    """A limit must hold in every round."""
    words, met = ("at most", max(ours) <= limit) if inclusive else ("under", max(ours) < limit)
    return Row(work, spread(ours, unit), "", "", f"{words} {limit:,}{unit}", met)


def stated(work, unit, ours):
    return Row(work, spread(ours, unit), "", "", "", None)


def table(rows, machine):
    return "\n".join([*HEAD, *(row.line() for row in rows), "", MACHINE + machine])


def rewritten(page, rows, machine):
    """The page with these rows in its table. Rows that were not run stay as they are."""
    before, _, rest = page.partition("\n".join(HEAD) + "\n")
    lines, _, after = rest.partition(f"\n{MACHINE}")
    kept = {line.split(" | ")[0]: line for line in lines.splitlines()}
    kept |= {row.line().split(" | ")[0]: row.line() for row in rows}
    fresh = "\n".join([*HEAD, *kept.values(), "", MACHINE + machine])
    return before + fresh + after[after.index("\n") :]
