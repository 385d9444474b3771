"""Plain NumPy from many fields. A model wrote them before any was timed: never edit one to suit onepass."""

import numpy as np

# Elementwise chains and views


def alpha_blend(rgba, background):
    alpha = rgba[..., 3:].astype(np.int32)
    return ((rgba[..., :3] * alpha + background * (255 - alpha) + 127) // 255).astype(np.uint8)


def dew_point(celsius, humidity):
    gamma = np.log(humidity / 100) + 17.62 * celsius / (243.12 + celsius)
    return 243.12 * gamma / (17.62 - gamma)


def return_loss(impedance):
    reflection = (impedance - 50) / (impedance + 50)
    return reflection, -20 * np.log10(np.abs(reflection))


def to_polar(xy):
    x, y = xy[:, 0], xy[:, 1]
    return np.stack((np.hypot(x, y), np.arctan2(y, x)), axis=1)


def face_normals(triangles):
    normal = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


def vegetation_index(bands):
    red, infrared = bands[..., 2].astype(np.float32), bands[..., 3].astype(np.float32)
    return np.where(bands[..., 6] > 9000, np.float32(-1), (infrared - red) / (infrared + red + np.float32(1)))


def crossfade(first, second, fade):
    mixed = first * (1 - fade)[:, None] + second * fade[:, None]
    return np.clip(1.5 * mixed, -32768, 32767).astype(np.int16)


def image_patches(images, mean, std):
    count, height, width, _ = images.shape
    x = (images.astype(np.float32) / 255 - mean) / std
    x = x.reshape(count, height // 16, 16, width // 16, 16, 3).transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(count, -1, 768)


# Stencils


def game_of_life(board):
    column = board + np.roll(board, 1, 0) + np.roll(board, -1, 0)
    neighbours = column + np.roll(column, 1, 1) + np.roll(column, -1, 1) - board
    return ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)


def acoustic_wave(now, before, speed):
    centre = now[1:-1, 1:-1, 1:-1]
    around = now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] + now[1:-1, 2:, 1:-1] + now[1:-1, :-2, 1:-1]
    around = around + now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2]
    return 2 * centre - before[1:-1, 1:-1, 1:-1] + speed[1:-1, 1:-1, 1:-1] ** 2 * (around - 6 * centre)


def vorticity(u, v, dx):
    curl = (v[2:, 1:-1] - v[:-2, 1:-1] - u[1:-1, 2:] + u[1:-1, :-2]) / (2 * dx)
    return curl, 0.5 * (curl**2).sum()


def hillshade(elevation):
    north, east = np.gradient(elevation)
    slope, aspect = np.arctan(np.hypot(east, north)), np.arctan2(-east, north)
    return 255 * (0.707 * np.cos(slope) + 0.707 * np.sin(slope) * np.cos(5.5 - aspect))


def dilate(image):
    padded = np.pad(image, 1)
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    return np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def schroedinger_step(psi, potential):
    kinetic = np.roll(psi, 1) - 2 * psi + np.roll(psi, -1)
    return psi + 0.01j * (0.5 * kinetic - potential * psi)


def haar_wavelet(image):
    a, b, c, d = image[::2, ::2], image[::2, 1::2], image[1::2, ::2], image[1::2, 1::2]
    return (a + b + c + d) / 2, (a - b + c - d) / 2, (a + b - c - d) / 2, (a - b - c + d) / 2


# Reductions


def shape_moments(table):
    z = (table - table.mean(axis=0)) / table.std(axis=0)
    return (z**3).mean(axis=0), (z**4).mean(axis=0) - 3


def gyration(atoms, mass):
    centre = (atoms * mass[:, None]).sum(axis=0) / mass.sum()
    radius = np.sqrt((mass * ((atoms - centre) ** 2).sum(axis=1)).sum() / mass.sum())
    return radius, atoms.min(axis=0), atoms.max(axis=0)


def genotype_quality(calls):
    is_called = calls >= 0
    frequency = np.where(is_called, calls, 0).sum(axis=0) / (2 * is_called.sum(axis=0))
    return frequency, (calls == 1).sum(axis=1)


def meridional_anomaly(temperature, latitude):
    weight = np.cos(latitude)[:, None]
    anomaly = temperature - temperature.mean(axis=0)
    return (anomaly * weight).sum(axis=1) / weight.sum()


def jensen_shannon(p, q):
    middle = (p + q) / 2
    return (p * np.log(p / middle) + q * np.log(q / middle)).sum(axis=1) / 2


def segmentation(scores):
    return scores.argmax(axis=0), scores.max(axis=0)


def coherence(x, y):
    cross = (x * np.conj(y)).mean(axis=0)
    return np.abs(cross) ** 2 / ((np.abs(x) ** 2).mean(axis=0) * (np.abs(y) ** 2).mean(axis=0))


def geofence(points, low, high):
    return ((points[:, None] >= low) & (points[:, None] <= high)).all(axis=2).any(axis=1)


# Scans, filters and histograms


def running_vwap(trades):
    price, volume = trades[:, 0], trades[:, 1]
    return np.cumsum(price * volume) / np.cumsum(volume)


def spike_times(voltage):
    return np.nonzero((voltage[:-1] < 1500) & (voltage[1:] >= 1500))[0] + 1


def integral_image(image):
    return image.astype(np.int32).cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)


def equalize(image):
    cumulative = np.cumsum(np.bincount(image.ravel(), minlength=256))
    return (255 * cumulative // cumulative[-1]).astype(np.uint8)[image]


def crop_cloud(points):
    return points[(np.abs(points[:, 2]) < 1) & (points[:, 0] ** 2 + points[:, 1] ** 2 < 4)]


def annuity_value(mortality, discount):
    return (np.cumprod(1 - mortality, axis=1) * discount).sum(axis=1)


def demean_by_group(group, wage):
    mean = np.bincount(group, wage, 5000) / np.maximum(np.bincount(group, minlength=5000), 1)
    return wage - mean[group]


# Products and convolutions


def project_points(points, rotation, shift):
    camera = points @ rotation.T + shift
    return 800 * camera[:, :2] / camera[:, 2:]


def logistic_gradient(x, label, w):
    return x.T @ (1 / (1 + np.exp(-(x @ w))) - label) / len(label) + 0.01 * w


def rectified_fir(signal, taps):
    return np.abs(np.convolve(signal, taps, mode="valid"))


def covariance(returns):
    centred = returns - returns.mean(axis=0)
    return centred.T @ centred / (len(returns) - 1)


def beam_power(snapshots, steering):
    return (np.abs(snapshots @ np.conj(steering)) ** 2).mean(axis=0)


def strain_energy(deformation):
    stretch = np.einsum("nki,nkj->nij", deformation, deformation)
    return ((stretch - np.eye(3)) ** 2).sum(axis=(1, 2)) / 4


def quantized_search(queries, codes):
    return (queries.astype(np.int32) @ codes.astype(np.int32).T).max(axis=1)


# Graphs and meshes


def spring_forces(position, i, j, rest):
    offset = position[j] - position[i]
    length = np.sqrt((offset**2).sum(axis=1)) + 1e-9
    pull = offset * (1 - rest / length)[:, None]
    force = np.zeros_like(position)
    np.add.at(force, i, pull)
    np.subtract.at(force, j, pull)
    return force


def relax_distances(distance, src, dst, length):
    new = distance.copy()
    np.minimum.at(new, dst, distance[src] + length)
    return new, (new < distance).sum()


def label_spreading(belief, src, dst, weight):
    votes = np.zeros_like(belief)
    np.add.at(votes, dst, belief[src] * weight[:, None])
    return votes / (votes.sum(axis=1, keepdims=True) + 1e-6)


def power_flow(voltage, src, dst, admittance):
    current = np.zeros_like(voltage)
    np.add.at(current, dst, admittance * voltage[src])
    return voltage * np.conj(current)


def rating_error(users, items, user, item, rating):
    return np.sqrt((((users[user] * items[item]).sum(axis=1) - rating) ** 2).mean())
