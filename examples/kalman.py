"""A batch of Kalman filters, each tracking a position and a velocity from positions with noise of its own."""

import numpy as np

import onepass

DRIFT = 0.01


@onepass.jit
def track(measurements, noise):
    """Time runs down the first axis. `noise` has a variance for each column."""

    def step(state, measured):
        (position, velocity), (pp, pv, vv) = state
        position, pp, pv, vv = position + velocity, pp + 2 * pv + vv, pv + vv, vv + DRIFT
        error, gain, velocity_gain = measured - position, pp / (pp + noise), pv / (pp + noise)
        estimate = position + gain * error, velocity + velocity_gain * error
        return (estimate, (pp - gain * pp, pv - gain * pv, vv - velocity_gain * pv)), estimate[0]

    return onepass.fold(step, ((0.0, 0.0), (1.0, 0.0, 1.0)), measurements)[1]


def track_with_matrices(measurements, noise):
    motion, state, covariance = np.array([[1.0, 1], [0, 1]]), np.zeros(2), np.eye(2)
    for measured in measurements:
        state, covariance = motion @ state, motion @ covariance @ motion.T + np.diag([0, DRIFT])
        gain = covariance[:, 0] / (covariance[0, 0] + noise)
        state, covariance = state + gain * (measured - state[0]), covariance - np.outer(gain, covariance[0])
        yield state[0]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    measurements, noise = rng.standard_normal((500, 2000)).cumsum(axis=0), rng.uniform(0.5, 2, 2000)
    positions = track(measurements, noise)
    for column in (0, 777, 1999):
        expected = list(track_with_matrices(measurements[:, column], noise[column]))
        np.testing.assert_allclose(positions[:, column], expected, atol=1e-9)
    print(onepass.explain(track, measurements, noise))
