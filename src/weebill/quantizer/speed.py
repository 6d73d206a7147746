"""How much faster the quantized model is."""

import math
import time

from weebill.program.options import CompileOptions
from weebill.quantizer.data import Feed
from weebill.quantizer.report import Speed
from weebill.quantizer.running import Runner
from weebill.quantizer.search import Outcome
from weebill.session import Session
from weebill.targets import Target

MIN_TURNS, MAX_TURNS, SECONDS = 3, 50, 0.3


def speed_of(floats: Runner, outcome: Outcome, feed: Feed, target: Target) -> Speed:
    if target != CompileOptions.parse().target or outcome.runner is None:
        return Speed(target.name, outcome.modelled_speedup, is_modelled=True)
    sessions = [Session(runner.model, threads=1) for runner in (floats, outcome.runner)]
    least, end = [math.inf, math.inf], time.perf_counter() + SECONDS
    for turn in range(MAX_TURNS):  # by turns, so that a busy machine slows both alike
        for index, session in enumerate(sessions):
            session.reset()
            start = time.perf_counter()
            session.run(feed)
            least[index] = min(least[index], time.perf_counter() - start)
        if turn >= MIN_TURNS and time.perf_counter() > end:
            break
    return Speed(target.name, least[0] / least[1], False, 1e3 * least[0], 1e3 * least[1])
