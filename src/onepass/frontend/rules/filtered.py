"""Operations on filtered arrays that need no length: they run on the full-size values, and carry the mask along.

Each takes the operation's ordinary rule. If it declines, the filtered operands are stored and that rule goes on.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from onepass.frontend.arrays.array import Lazy, fresh, read, read_value
from onepass.frontend.arrays.dispatch import ON_SELECTIONS, Rule
from onepass.frontend.arrays.nesting import map_leaves
from onepass.frontend.arrays.operands import traced
from onepass.frontend.arrays.selection import by_row, is_same_value, selected, selections_in
from onepass.frontend.errors import Declined
from onepass.frontend.rules import filters, indexing, scatters, special
from onepass.frontend.rules.reductions import COMBINERS
from onepass.frontend.rules.terms import apply, check_none, choose
from onepass.frontend.tracing import values
from onepass.frontend.tracing.windows import c_order, integer
from onepass.ir import combiners
from onepass.ir.nodes import is_storage_only
from onepass.ir.operators import OPERATORS

_MAPS = "divmod clip round around astype copy zeros_like ones_like full_like isclose nan_to_num sinc"
_TOTALS = {
    "sum": "add",
    "count_nonzero": "add",
    "prod": "multiply",
    "any": "logical_or",
    "all": "logical_and",
    "max": "maximum",
    "amax": "maximum",
    "min": "minimum",
    "amin": "minimum",
    "nanmax": "fmax",
    "nanmin": "fmin",
    "nansum": "add",
    "nanprod": "multiply",
}


def _common_mask(arguments: Sequence[Any]) -> Lazy:
    first, *others = [x.selection.mask for x in selections_in(arguments) if x.selection]
    if not all(other is first or is_same_value(read(first), read(other)) for other in others):
        raise Declined("the operands are filtered by different masks")
    return first


def _full(value: Any) -> Any:
    return map_leaves(lambda x: x.selection.full if type(x) is Lazy and x.selection else x, value)


def _ensure_broadcast(operands: Sequence[Any], rank: int) -> None:
    """The filtered operands have this rank, and no other reaches as far as their filtered dimension."""
    for x in operands:
        is_filtered = type(x) is Lazy and x.selection is not None
        if type(x) in (list, tuple) or (x.ndim != rank if is_filtered else np.ndim(x) >= rank):
            raise Declined("an operand's shape depends on the length")


def _map(rule: Rule, *args: Any, **kwargs: Any) -> Any:
    out = kwargs.get("out")
    operands = [
        *args,
        *(value for value in kwargs.values() if value is not out),
        *(out if type(out) is tuple else [out]),
    ]
    mask, filtered = _common_mask(operands), list(selections_in(operands))
    _ensure_broadcast([x for x in operands if not isinstance(x, type | np.dtype)], filtered[0].ndim)
    if "shape" in kwargs:
        raise Declined("the result has a shape of its own")

    def refiltered(full: Lazy) -> Lazy:
        if same := [x for x in filtered if _full(x) is full]:
            return same[0]
        is_by_row = full.memory.order == c_order(full.ndim) and full.ndim == filtered[0].ndim
        if not is_by_row or any(_full(x).memory is full.memory for x in filtered) or full.shape[0] != mask.size:
            raise Declined("the result is not a new array, laid out by rows")
        return selected(full, mask)

    result = rule(*_full(args), **{name: _full(value) for name, value in kwargs.items()})
    return tuple(map(refiltered, result)) if type(result) is tuple else refiltered(result)


def _power(rule: Rule, base: Any, exponent: Any, **kwargs: Any) -> Any:
    if type(exponent) is Lazy and exponent.dtype.kind == "i":
        raise Declined("a negative exponent is an error only if it is kept")
    return _map(rule, base, exponent, **kwargs)


def _operand(x: Any, options: dict[str, Any]) -> tuple[Lazy, Lazy]:
    """The first argument's full-size value and mask, if it is the only array."""
    has_arrays = "where" in options or any(type(value) in (Lazy, tuple, np.ndarray) for value in options.values())
    if type(x) is not Lazy or not x.selection or has_arrays:
        raise Declined("these arguments are not compiled for a filtered array")
    return x.selection


def _padded(full: Lazy, mask: Lazy, name: str, cast_to: Any = None) -> Lazy:
    """With an operator's identity in the places that are left out."""
    dtype = values.part_dtype(full.dtype)
    if is_storage_only(dtype) or (name.startswith("bitwise") and dtype.kind == "f"):
        raise Declined(f"{name} of filtered {dtype} is not compiled")
    if cast_to is not None and getattr(np, name).identity not in (0, 1):
        raise Declined("the identity would not survive the cast")
    identity = values.cast(combiners.of_ufunc(name, dtype, keeps_negative_zero=True).identity[0], full.dtype)
    return fresh(choose(by_row(read(mask), full.ndim), read_value(full), identity), c_order(full.ndim))


def _is_across_rows(full: Lazy, axis: Any) -> bool:
    return axis is None or 0 in normalize_axis_tuple(axis if type(axis) is tuple else integer(axis), full.ndim)


def _total(name: str, default: int | None, rule: Rule, x: Any, /, *args: Any, **options: Any) -> Any:
    axis = args[0] if args else options.pop("axis", default)
    full, mask = _operand(x, options)
    if args[1:]:
        raise Declined("these arguments are not compiled for a filtered array")
    if not _is_across_rows(full, axis):
        return selected(rule(full, axis, **options), mask)
    result = rule(_padded(full, mask, name, options.get("dtype")), axis, **options)
    if getattr(np, name).identity is None and "initial" not in options:
        check_none(apply("invert", read(mask.any())))  # type: ignore[attr-defined]
    return result


def _average(rule: Rule, x: Any, /, axis: Any = None, **options: Any) -> Any:
    full, mask = _operand(x, options)
    if not _is_across_rows(full, axis):
        return selected(rule(full, axis, **options), mask)
    return rule(full, axis, **options | {"where": fresh(by_row(read(mask), full.ndim), c_order(full.ndim))})


def _running(name: str, rule: Rule, x: Any, /, **options: Any) -> Any:
    full, mask = _operand(x, options)
    if full.ndim > 1:
        raise Declined("only a filtered vector is scanned")
    return selected(rule(_padded(full, mask, name, options.get("dtype")), **options), mask)


def _narrowed(x: Any, key: Any) -> tuple[Lazy, Lazy]:
    """For a filtered array under a further mask, its full-size value and both masks together."""
    if not (traced(x).selection and type(key) is Lazy and key.selection and key.ndim == 1):
        raise Declined("the array and its mask are not both filtered")
    return _full(x), fresh(apply("bitwise_and", read(_common_mask([x, key])), read(_full(key))), (0,))


def _index_arrays(x: Any, key: Any) -> tuple[Any, ...]:
    """The items of a key that has only integers and filtered vectors of them."""
    items = key if type(key) is tuple else (key,)
    vectors = [item for item in items if type(item) is not int]
    are_filtered = all(type(item) is Lazy and item.selection and item.ndim == 1 for item in vectors)
    if traced(x).selection or not (vectors and are_filtered) or any(item.dtype.kind not in "iu" for item in vectors):
        raise Declined("this subscript needs the length")
    return items


def _index(rule: Rule, x: Any, key: Any) -> Lazy:
    if filters.is_mask(key):
        return filters.getitem(*_narrowed(x, key))
    items = _index_arrays(x, key)
    mask = _common_mask(items)
    if x.ndim > len(items) + 1 or not x.size:
        raise Declined("the rows may not be in row-major order")
    safe = [item if type(item) is int else _padded(_full(item), mask, "add") for item in items]
    return selected(indexing.getitem(x, tuple(safe)), mask)


def _assign(rule: Rule, x: Any, key: Any, value: Any) -> None:
    first = key[0] if type(key) is tuple and key else key
    if not filters.is_mask(first):
        return _scatter(scatters.assign, x, key, value)
    if traced(x).selection or first.selection:
        return filters.assign(*_narrowed(x, key), value)
    return filters.setitem(x, key, value)


def _scatter(rule: Rule, x: Any, key: Any, value: Any) -> None:
    items = _index_arrays(x, key)
    _ensure_broadcast([value], x.ndim - len(items) + 1)
    rule(x, _full(items), _full(value), kept=_common_mask([items, value]))


def _binned(samples: int, rule: Rule, *args: Any, **kwargs: Any) -> Any:
    """The samples come first. The weights, if any, are the only other filtered argument."""
    weights = inspect.signature(rule).bind(*args, **kwargs).arguments.get("weights")
    data = [*args[:samples], *([] if weights is None else [weights])]
    filtered = list(selections_in([*args, *kwargs.values()]))
    if len(args) < samples or len(filtered) != len(data) or not all(type(x) is Lazy and x.selection for x in data):
        raise Declined("only some of the data are filtered")
    if any(x.ndim != 1 for x in data):
        raise Declined("only filtered vectors are binned")
    return rule(*_full(args), **{name: _full(value) for name, value in kwargs.items()}, kept=_common_mask(data))


def _digitize(rule: Rule, x: Any, bins: Any, right: Any = False) -> Lazy:
    if list(selections_in(bins)):
        raise Declined("the edges are filtered")
    full, mask = _operand(x, {"right": right})
    return selected(rule(full, bins, right), mask)


def _register() -> None:
    rules: dict[str, Callable[..., Any]] = dict.fromkeys([*OPERATORS, *special.FORMULAS, *_MAPS.split()], _map)
    rules |= {name: partial(_total, ufunc, None) for name, ufunc in _TOTALS.items()}
    rules |= dict.fromkeys(("mean", "var", "std"), _average)
    rules |= {"cumsum": partial(_running, "add"), "cumprod": partial(_running, "multiply")}
    for name in COMBINERS:
        rules |= {f"{name}.reduce": partial(_total, name, 0), f"{name}.accumulate": partial(_running, name)}
    rules |= {f"{name}.at": _scatter for name in (*COMBINERS, "subtract")}
    rules |= {"bincount": partial(_binned, 1), "histogram": partial(_binned, 1), "histogram2d": partial(_binned, 2)}
    ON_SELECTIONS.update(rules, power=_power, index=_index, assign=_assign, digitize=_digitize, where=_where)


def _where(rule: Rule, condition: Any, x: Any, y: Any, /) -> Any:
    return _map(rule, condition, x, y)


_register()
