"""Twenty programs as scientists write them. They were written before any was timed, and are never tuned for onepass."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf, expit

# Partial differential equations


def laplacian(field):
    return (
        np.roll(field, 1, axis=0) + np.roll(field, -1, axis=0) + np.roll(field, 1, axis=1) + np.roll(field, -1, axis=1)
    ) - 4 * field


def gray_scott(u, v, steps, feed=0.035, kill=0.06):
    """Reaction and diffusion on a torus."""
    for _ in range(steps):
        uvv = u * v**2
        u += 0.16 * laplacian(u) - uvv + feed * (1 - u)
        v += 0.08 * laplacian(v) + uvv - (feed + kill) * v
    return u, v


def poisson(source, h, tolerance=1e-6, max_iterations=12):
    """Jacobi's method, until it converges."""
    p = np.zeros_like(source)
    error, iteration = 1.0, 0
    while error > tolerance and iteration < max_iterations:
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (
            old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - h**2 * source[1:-1, 1:-1]
        )
        p[:, -1] = p[:, -2]
        error = np.sqrt(np.sum((p - old) ** 2) / np.sum(p**2))
        iteration += 1
    return p, iteration


class Wave:
    """The wave equation in a varying medium, with a point source and a damping layer."""

    def __init__(self, speed, damping, dx=1.0, dt=0.3):
        self.speed, self.damping, self.dx, self.dt = speed, damping, dx, dt
        self.u, self.previous = np.ones_like(speed), np.ones_like(speed)
        self.t = 0.0

    def step(self):
        u = self.u
        curvature = np.zeros_like(u)
        curvature[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]) / (
            self.dx**2
        )
        new = 2 * u - self.previous + (self.speed * self.dt) ** 2 * curvature
        new[u.shape[0] // 2, u.shape[1] // 2] += np.sin(2 * np.pi * 0.1 * self.t)
        new *= self.damping
        self.previous, self.u = u, new
        self.t += self.dt

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self.u


def euler_flux(state, gamma):
    density, momentum, energy = state
    velocity = momentum / density
    pressure = (gamma - 1) * (energy - 0.5 * density * velocity**2)
    flux = np.array([momentum, momentum * velocity + pressure, (energy + pressure) * velocity])
    return flux, np.abs(velocity) + np.sqrt(gamma * pressure / density)


def shock_tube(state, dx, steps, gamma=1.4, cfl=0.4):
    """Euler's equations by finite volumes, with Rusanov's flux and an adaptive time step."""
    t = 0.0
    for _ in range(steps):
        padded = np.pad(state, ((0, 0), (1, 1)), mode="edge")
        flux, speed = euler_flux(padded, gamma)
        dt = cfl * dx / speed.max()
        fastest = np.maximum(speed[:-1], speed[1:])
        face = 0.5 * (flux[:, :-1] + flux[:, 1:]) - 0.5 * fastest * np.diff(padded, axis=1)
        state = state - dt / dx * np.diff(face, axis=1)
        t += dt
    return state, t


LATTICE_X = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1])
LATTICE_Y = np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
LATTICE_WEIGHTS = np.array([4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36])


def lattice_boltzmann(f, obstacle, steps, tau=0.6):
    """Flow past an obstacle on a D2Q9 lattice."""
    for _ in range(steps):
        for i, (cx, cy) in enumerate(zip(LATTICE_X, LATTICE_Y, strict=True)):
            f[:, :, i] = np.roll(f[:, :, i], (cy, cx), axis=(0, 1))
        bounced = f[obstacle, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(f, 2)
        ux = np.sum(f * LATTICE_X, 2) / rho
        uy = np.sum(f * LATTICE_Y, 2) / rho
        equilibrium = np.zeros(f.shape)
        for i, (cx, cy, w) in enumerate(zip(LATTICE_X, LATTICE_Y, LATTICE_WEIGHTS, strict=True)):
            cu = cx * ux + cy * uy
            equilibrium[:, :, i] = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f += -(1.0 / tau) * (f - equilibrium)
        f[obstacle, :] = bounced
    return ux, uy


# Images


def correlate(image, kernel):
    rows, columns = kernel.shape
    padded = np.pad(image, ((rows // 2,) * 2, (columns // 2,) * 2), mode="reflect")
    out = np.zeros_like(image)
    for i in range(rows):
        for j in range(columns):
            out += kernel[i, j] * padded[i : i + image.shape[0], j : j + image.shape[1]]
    return out


def edges(rgb, sigma=1.0, threshold=0.3):
    """Grey, blur, Sobel and a threshold."""
    grey = (rgb.astype(np.float64) / 255) @ np.array([0.299, 0.587, 0.114])
    taps = np.exp(-0.5 * (np.arange(-2, 3) / sigma) ** 2)
    taps /= taps.sum()
    smooth = correlate(correlate(grey, taps[:, None]), taps[None, :])
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    gx, gy = correlate(smooth, sobel), correlate(smooth, sobel.T)
    magnitude = np.hypot(gx, gy)
    magnitude /= magnitude.max()
    direction = np.rad2deg(np.arctan2(gy, gx))
    magnitude[magnitude < threshold] = 0
    return magnitude, direction


def perona_malik(image, iterations, kappa=30.0, rate=0.15):
    """Diffusion that stops at edges."""
    image = image.astype(np.float32)
    south, east = np.zeros_like(image), np.zeros_like(image)
    for _ in range(iterations):
        south[:-1, :] = np.diff(image, axis=0)
        east[:, :-1] = np.diff(image, axis=1)
        down = np.exp(-((south / kappa) ** 2)) * south
        right = np.exp(-((east / kappa) ** 2)) * east
        vertical, horizontal = down.copy(), right.copy()
        vertical[1:, :] -= down[:-1, :]
        horizontal[:, 1:] -= right[:, :-1]
        image += rate * (vertical + horizontal)
    return image


def srgb_to_lab(rgb):
    """A colour conversion with two piecewise curves."""
    linear = rgb / 255.0
    bright = linear > 0.04045
    linear[bright] = ((linear[bright] + 0.055) / 1.055) ** 2.4
    linear[~bright] /= 12.92
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    xyz = linear @ to_xyz.T / np.array([0.95047, 1.0, 1.08883])
    f = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    x, y, z = f[..., 0], f[..., 1], f[..., 2]
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def mandelbrot(width, height, iterations):
    """Escape times, iterating only the points that are still inside."""
    x, y = np.meshgrid(np.linspace(-2, 0.6, width), np.linspace(-1.2, 1.2, height))
    c = x + 1j * y
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(iterations):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts


# Finance


def normal_cdf(x):
    return 0.5 * (1 + erf(x / np.sqrt(2)))


def implied_volatility(price, spot, strike, expiry, rate=0.02):
    """Newton's method on Black and Scholes's formula."""
    sigma = np.full_like(price, 0.3)
    for _ in range(20):
        d1 = (np.log(spot / strike) + (rate + 0.5 * sigma**2) * expiry) / (sigma * np.sqrt(expiry))
        d2 = d1 - sigma * np.sqrt(expiry)
        error = spot * normal_cdf(d1) - strike * np.exp(-rate * expiry) * normal_cdf(d2) - price
        if np.max(np.abs(error)) < 1e-8:
            break
        vega = spot * np.sqrt(expiry) * np.exp(-0.5 * d1**2) / np.sqrt(2 * np.pi)
        sigma = np.clip(sigma - error / vega, 0.01, 3.0)
    return sigma


@dataclass
class Heston:
    spot: float = 100.0
    variance: float = 0.04
    rate: float = 0.03
    kappa: float = 1.5
    theta: float = 0.04
    xi: float = 0.4
    rho: float = -0.7


def asian_option(model, strike, paths, steps, seed=0):
    """A Monte Carlo price and its standard error."""
    rng = np.random.default_rng(seed)
    dt = 1.0 / steps
    s, v, total = np.full(paths, model.spot), np.full(paths, model.variance), np.zeros(paths)
    for _ in range(steps):
        z1 = rng.standard_normal(paths)
        z2 = model.rho * z1 + np.sqrt(1 - model.rho**2) * rng.standard_normal(paths)
        positive = np.maximum(v, 0)
        s *= np.exp((model.rate - 0.5 * positive) * dt + np.sqrt(positive * dt) * z1)
        v += model.kappa * (model.theta - positive) * dt + model.xi * np.sqrt(positive * dt) * z2
        total += s
    payoff = np.exp(-model.rate) * np.maximum(total / steps - strike, 0)
    return payoff.mean(), payoff.std(ddof=1) / np.sqrt(paths)


def backtest(prices, window=5, cost=0.001):
    """A moving-average strategy on each column, and its usual statistics."""
    returns = prices[1:] / prices[:-1] - 1
    running = np.cumsum(prices, axis=0)
    average = (running[window:] - running[:-window]) / window
    position = np.sign(prices[window:] - average)
    turnover = np.abs(np.diff(position, axis=0))
    pnl = position[:-1] * returns[window:] - cost * turnover
    equity = np.cumprod(1 + pnl, axis=0)
    drawdown = 1 - equity / np.maximum.accumulate(equity, axis=0)
    return {
        "sharpe": np.sqrt(252) * pnl.mean(axis=0) / pnl.std(axis=0),
        "downside": np.sqrt(np.mean(np.minimum(pnl, 0) ** 2, axis=0)),
        "drawdown": drawdown.max(axis=0),
        "hit rate": (pnl > 0).mean(axis=0),
    }


# Statistics and clustering


def gaussian_mixture(x, means, iterations):
    """Expectation and maximisation in one dimension."""
    k = len(means)
    weights, variances, history = np.ones(k) / k, np.full(k, x.var()), []
    for _ in range(iterations):
        log_p = np.log(weights) - 0.5 * np.log(2 * np.pi * variances) - 0.5 * (x[:, None] - means) ** 2 / variances
        top = log_p.max(axis=1, keepdims=True)
        log_total = top + np.log(np.exp(log_p - top).sum(axis=1, keepdims=True))
        responsibility = np.exp(log_p - log_total)
        counts = responsibility.sum(axis=0)
        means = (responsibility * x[:, None]).sum(axis=0) / counts
        variances = (responsibility * (x[:, None] - means) ** 2).sum(axis=0) / counts + 1e-6
        weights = counts / len(x)
        history.append(log_total.sum())
    return weights, means, variances, history


def anomalies(readings, clip=3.0):
    """Clip outliers from columns with gaps, fill the gaps, and describe what is left."""
    data = readings.copy()
    for _ in range(3):
        z = (data - np.nanmean(data, axis=0)) / np.nanstd(data, axis=0)
        data[np.abs(z) > clip] = np.nan
    missing = np.isnan(data)
    filled = np.where(missing, np.nanmean(data, axis=0), data)
    centred = filled - filled.mean(axis=0)
    variance = np.mean(centred**2, axis=0)
    skew = np.mean(centred**3, axis=0) / variance**1.5
    kurtosis = np.mean(centred**4, axis=0) / variance**2 - 3
    return missing.sum(axis=0), variance, skew, kurtosis


def kmeans(points, k, max_iterations=5):
    """Lloyd's algorithm."""
    centres = points[:k].copy()
    for _ in range(max_iterations):
        distances = np.linalg.norm(points[:, None, :] - centres[None, :, :], axis=2)
        labels = np.argmin(distances, axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels


# Particles


class Fluid:
    """Lennard-Jones particles in a periodic box, by velocity Verlet."""

    def __init__(self, positions, velocities, box, cutoff=2.5):
        self.positions, self.velocities, self.box, self.cutoff = positions, velocities, box, cutoff

    def forces(self):
        delta = self.positions[:, np.newaxis, :] - self.positions[np.newaxis, :, :]
        delta -= self.box * np.round(delta / self.box)
        r2 = np.sum(delta**2, axis=-1)
        np.fill_diagonal(r2, np.inf)
        inverse6 = np.where(r2 < self.cutoff**2, 1 / r2**3, 0.0)
        strength = 24 * (2 * inverse6**2 - inverse6) / r2
        return np.einsum("ij,ijk->ik", strength, delta), 2 * np.sum(inverse6**2 - inverse6)

    def run(self, steps, dt=0.002):
        force, potential = self.forces()
        for _ in range(steps):
            self.velocities += 0.5 * dt * force
            self.positions = (self.positions + dt * self.velocities) % self.box
            force, potential = self.forces()
            self.velocities += 0.5 * dt * force
        return potential + 0.5 * np.sum(self.velocities**2)


def boris(position, velocity, steps, dt=0.05, wall=4.0):
    """Charged particles in a magnetic mirror, between reflecting walls."""
    electric = np.array([0.0, 0.1, 0.0])
    for _ in range(steps):
        x, y, z = position.T
        magnetic = np.column_stack([-0.1 * x * z, -0.1 * y * z, 1 + 0.1 * z**2])
        t = 0.5 * dt * magnetic
        s = 2 * t / (1 + np.sum(t * t, axis=1, keepdims=True))
        minus = velocity + 0.5 * dt * electric
        plus = minus + np.cross(minus + np.cross(minus, t), s)
        velocity[:] = plus + 0.5 * dt * electric
        position += dt * velocity
        velocity[np.abs(position) > wall] *= -1
    return 0.5 * np.mean(np.sum(velocity**2, axis=1))


# Signals


def lomb_scargle(t, y, frequencies):
    """The periodogram of unevenly spaced samples."""
    y = y - y.mean()
    omega = 2 * np.pi * frequencies[:, None]
    tau = np.arctan2(np.sin(2 * omega * t).sum(axis=1), np.cos(2 * omega * t).sum(axis=1))[:, None] / (2 * omega)
    cos, sin = np.cos(omega * (t - tau)), np.sin(omega * (t - tau))
    power = (cos @ y) ** 2 / (cos**2).sum(axis=1) + (sin @ y) ** 2 / (sin**2).sum(axis=1)
    return power / (2 * y.var())


def demodulate(samples, rate, carrier, frame=32):
    """An FM receiver: mix down, filter, discriminate, and take a spectrogram."""
    t = np.arange(len(samples)) / rate
    baseband = samples * np.exp(-2j * np.pi * carrier * t)
    taps = np.sinc(0.2 * np.arange(-7, 8)) * np.hamming(15)
    narrow = np.convolve(baseband, taps / taps.sum(), mode="same")
    audio = np.angle(narrow[1:] * np.conj(narrow[:-1])) * rate / (2 * np.pi)
    audio -= audio.mean()
    frames = np.lib.stride_tricks.sliding_window_view(audio, frame)[:: frame // 2]
    spectrum = np.fft.rfft(frames * np.hanning(frame), axis=1)
    return 10 * np.log10(np.abs(spectrum) ** 2 + 1e-3)


# Learning


class Network:
    """Two layers, a hand-written backward pass, and Adam."""

    def __init__(self, rng, inputs, hidden, classes):
        self.parameters = {
            "w1": rng.normal(0, inputs**-0.5, (inputs, hidden)),
            "b1": np.zeros(hidden),
            "w2": rng.normal(0, hidden**-0.5, (hidden, classes)),
            "b2": np.zeros(classes),
        }
        self.first = {name: np.zeros_like(value) for name, value in self.parameters.items()}
        self.second = {name: np.zeros_like(value) for name, value in self.parameters.items()}
        self.steps = 0

    def gradients(self, x, labels):
        p, n = self.parameters, len(x)
        z = x @ p["w1"] + p["b1"]
        gate = expit(z)
        hidden = z * gate
        scores = hidden @ p["w2"] + p["b2"]
        probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        loss = -np.log(probabilities[np.arange(n), labels]).mean()

        d_scores = probabilities
        d_scores[np.arange(n), labels] -= 1
        d_scores /= n
        d_z = (d_scores @ p["w2"].T) * (gate + hidden * (1 - gate))
        return loss, {"w1": x.T @ d_z, "b1": d_z.sum(axis=0), "w2": hidden.T @ d_scores, "b2": d_scores.sum(axis=0)}

    def train(self, x, labels, epochs, rate=0.01):
        losses = []
        for _ in range(epochs):
            loss, gradients = self.gradients(x, labels)
            self.steps += 1
            for name, gradient in gradients.items():
                self.first[name] = 0.9 * self.first[name] + 0.1 * gradient
                self.second[name] = 0.999 * self.second[name] + 0.001 * gradient**2
                mean = self.first[name] / (1 - 0.9**self.steps)
                spread = np.sqrt(self.second[name] / (1 - 0.999**self.steps))
                self.parameters[name] -= rate * mean / (spread + 1e-8)
            losses.append(loss)
        return losses
