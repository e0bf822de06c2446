"""The one decomposition behind the digits, ratings and news features."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds
from threadpoolctl import threadpool_limits

from mithridate.core.errors import InputError


def truncated_svd(
    matrix: csr_array | NDArray[np.float64], rank: int, what: str
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return U, S and V for the largest singular values, in falling order.

    One thread, a fixed start and fixed signs make the result the same in every process.
    """
    too_few = InputError(
        f"{what} has too little variety for {rank} components. Use more data, or lower ,features=."
    )
    if rank >= min(matrix.shape):
        raise too_few
    start = np.random.default_rng(0).standard_normal(min(matrix.shape))
    with threadpool_limits(1):
        left, values, right = svds(matrix, k=rank, v0=start)
    order = np.argsort(-values)
    left, values, right = left[:, order], values[order], right[order].T
    if values[-1] <= 1e-6 * values[0]:
        raise too_few
    signs = np.sign(right[np.abs(right).argmax(axis=0), np.arange(rank)])
    return left * signs, values, right * signs
