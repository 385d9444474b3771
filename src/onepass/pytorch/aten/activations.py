"""Activation functions and their derivatives, with PyTorch's choices at the kinks."""

import math
from typing import Any

import numpy as np

from onepass.frontend.rules.terms import term, where
from onepass.pytorch.aten.pointwise import clamp, formula

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

formula("relu")(lambda x: where(x < 0, 0, x))
formula("threshold", 1)(lambda x, limit, value: where(x <= limit, value, x))
formula("threshold_backward", 2)(lambda g, x, limit: where(x <= limit, 0, g))
formula("leaky_relu", 1)(lambda x, slope=0.01: where(x > 0, x, x * slope))
formula("leaky_relu_backward", 2)(lambda g, x, slope, _: where(x > 0, g, g * slope))
formula("_prelu_kernel")(lambda x, slope: where(x > 0, x, x * slope))
formula("_prelu_kernel_backward")(lambda g, x, slope: (where(x > 0, g, g * slope), where(x > 0, 0, x * g)))
formula("hardtanh", 1)(lambda x, low=-1, high=1: clamp(x, low, high))
formula("hardtanh_backward", 2)(lambda g, x, low, high: where((x > low) & (x < high), g, 0))
formula("hardsigmoid")(lambda x: clamp(x + 3, 0, 6) / 6)
formula("hardsigmoid_backward")(lambda g, x: where((x > -3) & (x < 3), g * (1 / 6), 0))
formula("hardswish")(lambda x: x * clamp(x + 3, 0, 6) / 6)
formula("hardswish_backward")(lambda g, x: where(x <= -3, 0, where(x >= 3, g, g * (x / 3 + 0.5))))
formula("tanh_backward")(lambda g, y: g * (1 - y * y))
formula("sigmoid_backward")(lambda g, y: g * (1 - y) * y)
formula("silu")(lambda x: x / (1 + np.exp(-x)))
formula("mish")(lambda x: x * np.tanh(np.log1p(np.exp(x))))


@formula("sigmoid")
def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@formula("silu_backward")
def silu_backward(g: Any, x: Any) -> Any:
    gate = sigmoid(x)
    return g * gate * (1 + x * (1 - gate))


@formula("mish_backward")
def mish_backward(g: Any, x: Any) -> Any:
    gate = np.tanh(np.log1p(np.exp(x)))
    return g * (gate + x * sigmoid(x) * (1 - gate * gate))


@formula("softplus", 1)
def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


@formula("softplus_backward", 2)
def softplus_backward(g: Any, x: Any, beta: float, threshold: float) -> Any:
    growth = np.exp(x * beta)
    return where(x * beta > threshold, g, g * growth / (growth + 1))


@formula("elu", 1)
def elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


formula("celu", 1)(lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha))


@formula("gelu")
def gelu(x: Any, approximate: str = "none") -> Any:
    return 0.5 * x * (1 + (_tanh_for_gelu(x) if approximate == "tanh" else _erf_for_gelu(x)))


@formula("gelu_backward")
def gelu_backward(g: Any, x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        step = _tanh_for_gelu(x)
        slope = (1 - step * step) * (0.5 * _TANH_SCALE) * (1 + 3 * _TANH_CUBIC * (x * x))
    else:
        step, slope = _erf_for_gelu(x), np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return g * (0.5 * (1 + step) + x * slope)


def _tanh_for_gelu(x: Any) -> Any:
    return np.tanh(_TANH_SCALE * (x + _TANH_CUBIC * (x * x * x)))


def _erf_for_gelu(x: Any) -> Any:
    return term("erf", x * math.sqrt(0.5))
