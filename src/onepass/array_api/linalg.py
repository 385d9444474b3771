"""The Array API's linalg extension."""

import numpy.linalg

from onepass.array_api.mirror import mirror

mirror(numpy.linalg, globals())
