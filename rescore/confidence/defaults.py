"""The weights that serve without a calibration, from `python -m benchmarks.confidence defaults`."""

from rescore.metrics.calibration import Calibration

DEFAULTS: Calibration = {
    "lattice": {
        "bias": -6.3,
        "posterior": 0.34,
        "posterior_2": 0.16,
        "posterior_4": 0.1,
        "share": -0.84,
        "entropy": -0.67,
        "previous": 1.31,
        "next": 1.42,
        "nearby": 0.38,
        "mean_posterior": 4.24,
    },
    "list": {
        "bias": 0.74,
        "posterior": 0.34,
        "posterior_2": 0.13,
        "posterior_4": 0.07,
        "share": -1.39,
        "entropy": -0.93,
    },
    "ranks": {
        "bias": 0.8,
        "posterior": 0.04,
        "posterior_2": 0.15,
        "posterior_4": 0.18,
        "share": -0.39,
        "entropy": -0.86,
    },
    "transcript": {
        "bias": -3.39,
        "posterior": 0.34,
        "posterior_2": 0.09,
        "posterior_4": -0.03,
        "share": -1.67,
        "entropy": -1.32,
        "previous": 1.56,
        "next": 0.98,
        "nearby": 0.24,
        "mean_posterior": 4.11,
        "lm": 0.16,
        "root_lm": -0.49,
        "next_lm": 0.04,
        "mean_lm": 0.14,
        "letters": 0.8,
    },
}
DEFAULTS["audio"] = DEFAULTS["lattice"]
DEFAULTS["emissions"] = DEFAULTS["lattice"]  # which was fitted to both
