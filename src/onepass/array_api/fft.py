"""The Array API's fft extension."""

import numpy.fft

from onepass.array_api.mirror import mirror

mirror(numpy.fft, globals())
