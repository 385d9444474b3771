"""PyTorch spellings of the programs of `assorted.py` that PyTorch's own NumPy layer cannot run, or runs unfairly."""

import torch
from torch.nn import functional


def dilate(image):
    padded = functional.pad(image, (1, 1, 1, 1))
    rows = padded[:-2].maximum(padded[1:-1]).maximum(padded[2:])
    return rows[:, :-2].maximum(rows[:, 1:-1]).maximum(rows[:, 2:])


def hillshade(elevation):
    north, east = torch.gradient(elevation)
    slope, aspect = east.hypot(north).atan(), torch.atan2(-east, north)
    return 255 * (0.707 * slope.cos() + 0.707 * slope.sin() * (5.5 - aspect).cos())


def segmentation(scores):
    best, label = scores.max(dim=0)
    return label, best


def equalize(image):
    cumulative = image.flatten().bincount(minlength=256).cumsum(0)
    return (255 * cumulative // cumulative[-1]).to(torch.uint8)[image.int()]


def rectified_fir(signal, taps):
    return functional.conv1d(signal[None, None], taps.flip(0)[None, None])[0, 0].abs()


def quantized_search(queries, codes):
    return torch._int_mm(queries, codes.T).amax(dim=1)


def spring_forces(position, i, j, rest):
    offset = position[j] - position[i]
    pull = offset * (1 - rest / (offset.norm(dim=1) + 1e-9))[:, None]
    return torch.zeros_like(position).index_add_(0, i, pull).index_add_(0, j, -pull)


def relax_distances(distance, src, dst, length):
    new = distance.scatter_reduce(0, dst.long(), distance[src] + length, "amin")
    return new, (new < distance).sum()


def label_spreading(belief, src, dst, weight):
    votes = torch.zeros_like(belief).index_add_(0, dst, belief[src] * weight[:, None])
    return votes / (votes.sum(dim=1, keepdim=True) + 1e-6)


def power_flow(voltage, src, dst, admittance):
    return voltage * torch.zeros_like(voltage).index_add_(0, dst, admittance * voltage[src]).conj()
