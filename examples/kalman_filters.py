"""Thousands of Kalman filters at once, each tracking a target from noisy positions.

The filter is written for one target. `dynops.vectorize` runs it for all of them, a step at a time
or a whole track at a time.
"""

import numpy as np

import dynops


def predict(x, p, f, q):
    """Move the state x and its covariance p forward by f, which adds noise of covariance q."""
    p = f @ p @ f.T + q
    return f @ x, (p + p.T) / 2  # or rounding would make it less symmetric with every step


def update(x, p, z, h, r):
    """Correct x and p by a measurement z of h @ x, whose noise has the covariance r.

    The Kalman gain is P H' inv(S). With S = L L', half of that inverse goes into the gain and half
    into the innovation, so that the correction of p is exactly symmetric.
    """
    hp = h @ p
    factor = np.linalg.cholesky(hp @ h.T + r)
    gain = dynops.solve_triangular(factor, hp, upper=False).T
    innovation = dynops.solve_triangular(factor, z - h @ x, upper=False)
    return x + gain @ innovation, p - gain @ gain.T


@dynops.vectorize(signature="(n),(n,n),(m),(n,n),(n,n),(m,n),(m,m)->(n),(n,n)")
def kalman_step(x, p, z, f, q, h, r):
    """Give the state and its covariance after one more measurement."""
    return update(*predict(x, p, f, q), z, h, r)


@dynops.vectorize(signature="(n),(n,n),(t,m),(n,n),(n,n),(m,n),(m,m)->(t,n),(n,n)", dynamic="t")
def kalman_track(x, p, measurements, f, q, h, r):
    """Give the state after each measurement, and the last covariance."""

    def step(estimate, z):
        x, p = update(*predict(*estimate, f, q), z, h, r)
        return (x, p), x

    (x, p), states = dynops.scan(step, (x, p), measurements)
    return states, p


def constant_velocity(axes):
    """Give f, q, h and r for a state of positions and then velocities."""
    identity = np.eye(axes)
    f = np.kron([[1, 1], [0, 1]], identity)
    q = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], identity) / 1000
    return f, q, np.eye(axes, 2 * axes), identity


def simulate(rng, targets, steps, f, q, h, r):
    """Give the targets' last states, and their measurements, of shape (targets, steps, m)."""
    truth, measurements = rng.standard_normal((targets, len(f))), []
    for _ in range(steps):
        truth = truth @ f.T + rng.multivariate_normal(np.zeros(len(q)), q, targets)
        measurements.append(truth @ h.T + rng.multivariate_normal(np.zeros(len(r)), r, targets))
    return truth, np.stack(measurements, axis=1)


def main():
    model = constant_velocity(3)
    truth, measurements = simulate(np.random.default_rng(0), 5000, 50, *model)
    x, p = prior = np.zeros(6), np.eye(6)
    for z in measurements.swapaxes(0, 1):
        x, p = kalman_step(x, p, z, *model)
    error, predicted = (x - truth)[:, :3].std(), np.sqrt(p[0, 0, 0])
    print(f"step by step: the position's error is {error:.3f}; the filter predicts {predicted:.3f}")

    states, _ = kalman_track(*prior, measurements, *model)
    print(f"whole tracks: they end within {np.abs(states[:, -1] - x).max():.1e} of those states")


if __name__ == "__main__":
    main()
