"""What the user could change about each kind of refusal."""

WHOLE = (
    "If only a reduction follows, apply this to its result, as in (x * w).sum() / total. "
    "Otherwise the answer needs this second pass."
)
ORDER = "Give neighbouring operations the same axis and direction, and reverse or transpose only the final result."
ROWS = "If both can work along the same axis of arrays of one shape, they can share a loop."
REUSED = "This is usually best as it is: storing the value costs less than computing it again for each use."
SHIFTED = "If memory matters more than arithmetic, slice the operands first and compute the value for each slice."
BETWEEN = "These can share a kernel only if this does not depend on the work between them."
IN_PLACE = "Return a new array instead of writing to the argument, and swap the two between calls."
CHECKED = "Return a new array instead of writing to the argument: its checks can then run in the same pass."
BUFFERS = "Raise the limit with onepass.settings(max_buffers=...), or stack the arrays into one."
SIZE = "Write repeated terms as one operation along a new axis, which needs less code than a Python loop."
LIBRARY = "Nothing: this is the faster way. Products with fewer terms in each sum gain more from fusion."
