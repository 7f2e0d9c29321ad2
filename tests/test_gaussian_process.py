import subprocess
import sys

import numpy as np
from pytest import approx
from scipy.stats import multivariate_normal

from simhpc.gaussian_process import GaussianProcess


def random_covariance(size):
    factor = np.random.default_rng(0).normal(size=(size, size))
    return factor @ factor.T + 0.1 * np.eye(size)


def test_a_random_walk_is_interpolated_by_a_bridge_and_extrapolated_from_its_last_value():
    observed, new = np.array([1.0, 5.0]), np.array([2.0, 5.0, 8.0])
    process = GaussianProcess(np.minimum.outer(observed, observed))
    weights, variance = process.condition(np.minimum.outer(new, observed), new)
    assert weights == approx(np.array([[0.75, 0.25], [0, 1], [0, 1]]))
    assert variance == approx([0.75, 0, 3])


def test_whitening_leaves_unit_covariance_and_the_precision_is_the_inverse():
    covariance = random_covariance(6)
    process = GaussianProcess(covariance)
    assert process.whiten @ covariance @ process.whiten.T == approx(np.eye(6))
    assert process.precision @ covariance == approx(np.eye(6))


def test_the_log_evidence_is_the_normal_density_up_to_a_constant():
    covariance, residuals = random_covariance(6), np.arange(6.0)
    process = GaussianProcess(covariance)
    log_evidence = process.log_normalizer - ((process.whiten @ residuals) ** 2).sum() / 2
    assert log_evidence - 3 * np.log(2 * np.pi) == approx(multivariate_normal(cov=covariance).logpdf(residuals))


def test_pics_and_the_fitter_start_without_scipys_slow_modules():
    code = "import sys, simhpc.pics.tuner, simhpc.modeling; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "simhpc.gaussian_process" in loaded
    assert not {"scipy.linalg", "scipy.special", "scipy.stats"} & set(loaded)
