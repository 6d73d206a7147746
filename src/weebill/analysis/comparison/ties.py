"""Judges a result that follows a decision. One near tie can change all of it, so the layers before are judged."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from weebill.analysis.comparison.blame import Examiner
from weebill.analysis.comparison.differences import LayerDifference
from weebill.analysis.comparison.measures import subtract
from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import cut_piece

Run = Callable[[Sequence[Pair]], Mapping[Pair, np.ndarray]]  # asks the subject for these layers alone


def is_wrong(examiner: Examiner, pair: Pair, found: np.ndarray, run: Run) -> bool:
    """By its whole error, unless near ties explain that."""
    if not examiner.output(pair, found).fault:
        return False
    if not examiner.output(pair, pair.expected + subtract(found, pair.found)).fault:
        # It is as in the run that showed every layer, where each decision was examined.
        if pair not in examiner.after_ties:
            return True
        before = examiner.entrances(pair, examiner.after_ties.__contains__)
        return any(examiner.output(given, given.found).fault for given in before)
    decided = examiner.decided()
    if pair not in decided:
        return True
    before = examiner.entrances(pair, decided.__contains__)
    arrays = {given: given.found for given in before} | dict(run(before))
    is_wrong_before = any(examiner.output(given, array).fault for given, array in arrays.items())
    return is_wrong_before or not examiner.follows_from(pair, found, arrays)


def excuse_outputs(examiner: Examiner, outputs: Mapping[Pair, LayerDifference], run: Run) -> list[str]:
    """Clears the faults that are only near ties, and gives the nodes that have them."""
    tipped = list(examiner.tipped)
    for pair, row in outputs.items():
        if row.fault and not is_wrong(examiner, pair, row.found, run):
            row.fault = None
            if pair.a.value and pair not in examiner.after_ties:  # only fusion has tipped it
                tipped += examiner.deciding_nodes(cut_piece(pair.a.value, ()))[-1:]
    return list(dict.fromkeys(tipped))
