"""Mixed-precision search: the cheapest choice of precisions that meets the budget.

The powers of the nodes' errors add up, roughly. With a price on that power, the cheapest choice is a minimum cut. The
price rises until the sum is low enough, and trials of whole models say how low that is.
"""

import math
from collections.abc import Callable, Mapping

from weebill.ir.graph import Node
from weebill.quantizer.costs import Costs
from weebill.quantizer.min_cut import cheapest_set
from weebill.quantizer.plan import Precision, Precisions

Powers = Mapping[Node, Mapping[Precision, float]]  # of each node's error alone; the whole budget's is 1

AIM = 0.9  # of the budget's power
CLOSE_ENOUGH = 0.85  # of the budget
REFINING_TRIALS = 5  # after these, the best that has passed will do
PRICE_OCTAVES, PRICE_STEPS = 40, 12


def cheapest_at(price: float, costs: Costs, powers: Powers) -> Precisions:
    def priced(node: Node, precision: Precision) -> float:
        return costs.own[node][precision] + price * powers[node][precision]

    wide = {
        node: min(sorted(own.keys() - {costs.narrow}), key=lambda precision: priced(node, precision))
        for node, own in costs.own.items()
    }
    extra = {x: priced(x, costs.narrow) - priced(x, wide[x]) for x in wide if costs.narrow in costs.own[x]}
    return wide | dict.fromkeys(cheapest_set(extra, costs.if_any, costs.if_all), costs.narrow)


def promote(costs: Costs, powers: Powers, least_price: float, excess: Callable[[Precisions], float]) -> Precisions:
    """`excess` tries a choice, and gives its error over the budget's. At worst, all is in float."""

    def power_of(chosen: Precisions) -> float:
        return sum(powers[node][precision] for node, precision in chosen.items())

    def within(wanted: float) -> Precisions:
        low, high = -PRICE_OCTAVES / 2, PRICE_OCTAVES / 2
        found: Precisions = floats
        for _ in range(PRICE_STEPS):
            middle = (low + high) / 2
            chosen = cheapest_at(max(least_price, 2**middle * costs.in_floats), costs, powers)
            low, high, found = (low, middle, chosen) if power_of(chosen) <= wanted else (middle, high, found)
        return found

    floats = dict.fromkeys(costs.own, Precision.FLOAT)
    best: Precisions = floats
    chosen, passed, failed, trials = cheapest_at(least_price, costs, powers), -1.0, math.inf, 0
    while passed < (power := power_of(chosen)) < failed and chosen != floats:
        ratio, trials = excess(chosen), trials + 1
        if ratio <= 1:
            best, passed = chosen, power
        else:
            failed = power
        if best is not floats and (failed == math.inf or CLOSE_ENOUGH <= ratio <= 1 or trials >= REFINING_TRIALS):
            break
        change = min(max(AIM / max(ratio, 0.5) ** 2, 1 / 64), AIM ** (trials - 1) if ratio > 1 else math.inf)
        wanted = power * (change if ratio < math.inf else 1 / 4)
        if best is not floats:  # the errors did not add up as predicted, so the answer may be anywhere between
            wanted = min(max(wanted, 0.7 * passed + 0.3 * failed), 0.3 * passed + 0.7 * failed)
        chosen = within(min(wanted, failed * AIM))
    return best
