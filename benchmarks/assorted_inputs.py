"""The inputs of `assorted.py`, by family. Each maker takes an `inputs.Draw`."""

import numpy as np
from numpy import asfortranarray as fortran

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def pixels(d, *shape):
    return d.integers(0, 256, shape, np.uint8)


def alpha_blend(d):
    n = d.rows(2160)
    return pixels(d, n, 3840, 4), pixels(d, n, 3840, 3)


def dew_point(d):
    shape = d.rows(4000), 2500
    return fortran(d.uniform(-10, 40, shape, F32)), fortran(d.uniform(5, 100, shape, F32))


def crossfade(d):
    n = d.rows(8_000_000)
    return *d.integers(-30_000, 30_000, (2, n, 2), np.int16), np.linspace(0, 1, n, dtype=F32)


def acoustic_wave(d):
    shape = d.rows(200) + 2, 200, 200
    return d.normal(F32, *shape), d.normal(F32, *shape), d.uniform(0.1, 0.5, shape, F32)


def gyration(d):
    n = d.rows(3_000_000)
    return d.normal(F64, n, 3), d.uniform(1, 16, n)


def geofence(d):
    low = d.normal(F64, 7, 2)
    return d.normal(F64, d.rows(1_500_000), 2), low, low + 1


def demean_by_group(d):
    n = d.rows(6_000_000)
    return d.integers(0, 5000, n, np.int32), d.normal(F64, n, 2)[:, 0]


def logistic_gradient(d):
    n = d.rows(200_000)
    return d.normal(F64, n, 60), d.integers(0, 2, n, F64), d.normal(F64, 60) / 8


def spring_forces(d):
    n = d.rows(200_000)
    i = np.repeat(np.arange(n), 5)
    return d.normal(F64, n, 3), i, (i + d.integers(1, 500, len(i), np.int64)) % n, d.uniform(0.5, 2, len(i))


def relax_distances(d):
    n = d.rows(500_000)
    src, dst = (end.astype(np.int32) for end in d.edges(n, 8 * n))
    return d.integers(0, 10_000, n, np.int32), src, dst, d.integers(1, 100, 8 * n, np.int32)


def label_spreading(d):
    n = d.rows(150_000)
    return d.uniform(0, 1, (n, 7), F32), *d.edges(n, 10 * n), d.uniform(0, 1, 10 * n, F32)


def power_flow(d):
    n = d.rows(400_000)
    return d.complex(C128, n), *d.edges(n, 5 * n), d.complex(C128, 5 * n)


def rating_error(d):
    n, users, items = d.rows(1_000_000), d.rows(50_000), d.rows(10_000)
    pairs = d.integers(0, users, n, np.int32), d.integers(0, items, n, np.int32)
    return d.normal(F32, users, 24), d.normal(F32, items, 24), *pairs, d.integers(1, 6, n, np.int8)


FAMILIES = {
    "chains": {
        "alpha_blend": alpha_blend,
        "dew_point": dew_point,
        "return_loss": lambda d: (75 + 20 * d.complex(C128, d.rows(2_000_000)),),
        "to_polar": lambda d: (d.normal(F64, d.rows(2_000_000), 2),),
        "face_normals": lambda d: (d.normal(F32, d.rows(2_000_000), 3, 3),),
        "vegetation_index": lambda d: (d.integers(0, 10_000, (d.rows(2500), 2500, 7), np.int16),),
        "crossfade": crossfade,
        "image_patches": lambda d: (pixels(d, d.rows(96), 224, 224, 3), *d.uniform(0.2, 0.5, (2, 3), F32)),
    },
    "stencils": {
        "game_of_life": lambda d: (d.integers(0, 2, (d.rows(5000), 5000), np.uint8),),
        "acoustic_wave": acoustic_wave,
        "vorticity": lambda d: (*(fortran(d.normal(F64, d.rows(2500) + 2, 2000)) for _ in "uv"), 0.1),
        "hillshade": lambda d: (d.normal(F32, d.rows(2000), 2000),),
        "dilate": lambda d: (pixels(d, d.rows(6000), 6000),),
        "schroedinger_step": lambda d: (d.complex(C64, d.rows(6_000_000)), d.normal(F32, d.rows(6_000_000))),
        "haar_wavelet": lambda d: (d.normal(F32, 2 * d.rows(2000), 4000),),
    },
    "statistics": {
        "shape_moments": lambda d: (fortran(d.uniform(0, 1, (d.rows(500_000) + 2, 7)) ** 2),),
        "gyration": gyration,
        "genotype_quality": lambda d: (d.integers(-1, 3, (d.rows(1000) + 30, 20_000), np.int8),),
        "meridional_anomaly": lambda d: (d.normal(F32, d.rows(240), 180, 360), np.linspace(-1.5, 1.5, 180, dtype=F32)),
        "jensen_shannon": lambda d: tuple(d.uniform(0.01, 1, (2, 3, d.rows(1_000_000)))),
        "segmentation": lambda d: (d.normal(F32, 7, d.rows(1024), 2048),),
        "coherence": lambda d: tuple(d.complex(C64, 2, d.rows(8000), 513)),
        "geofence": geofence,
    },
    "streams": {
        "running_vwap": lambda d: (d.uniform(1, 100, (d.rows(4_000_000), 2)),),
        "spike_times": lambda d: ((1000 * d.normal(F32, d.rows(20_000_000))).astype(np.int16),),
        "integral_image": lambda d: (pixels(d, d.rows(2160), 3840),),
        "equalize": lambda d: (np.minimum(*pixels(d, 2, d.rows(2160), 3840)),),
        "crop_cloud": lambda d: (d.normal(F32, d.rows(3_000_000), 3),),
        "annuity_value": lambda d: (d.uniform(0, 0.1, (d.rows(1_500_000), 7)), 0.97 ** np.arange(7)),
        "demean_by_group": demean_by_group,
    },
    "products": {
        "project_points": lambda d: (d.normal(F32, d.rows(4_000_000), 3), d.normal(F32, 3, 3), F32([0, 0, 50])),
        "logistic_gradient": logistic_gradient,
        "rectified_fir": lambda d: (d.normal(F32, d.rows(3_000_000) + 62), d.normal(F32, 63)),
        "covariance": lambda d: (fortran(d.normal(F64, d.rows(100_000), 48)),),
        "beam_power": lambda d: (d.complex(C64, d.rows(30_000), 16), d.complex(C64, 16, 181)),
        "strain_energy": lambda d: (d.normal(F64, d.rows(700_000), 3, 3),),
        "quantized_search": lambda d: tuple(d.integers(-128, 128, (n, 128), np.int8) for n in (d.rows(500), 5000)),
    },
    "networks": {
        maker.__name__: maker for maker in (spring_forces, relax_distances, label_spreading, power_flow, rating_error)
    },
}
