"""The Array API namespace of lazy arrays: NumPy's own namespace, with functions that give lazy arrays."""

import numpy

from onepass.array_api import fft as fft
from onepass.array_api import linalg as linalg
from onepass.array_api.mirror import mirror

__array_api_version__ = numpy.__array_api_version__

mirror(numpy, globals())
