"""How white noise is and how well it follows motion, with simpler noises to compare against."""

from flowwarp.metrics.baselines import BASELINES
from flowwarp.metrics.evaluation import evaluate
from flowwarp.metrics.motion import motion_score
from flowwarp.metrics.steadiness import warping_error
from flowwarp.metrics.whiteness import Verdict, ks_test, morans_i

__all__ = [
    "BASELINES",
    "Verdict",
    "evaluate",
    "ks_test",
    "morans_i",
    "motion_score",
    "warping_error",
]
