"""Values in tuples, lists and dicts. None stands for no value."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the subscripts that lead to it."""
    if isinstance(tree, dict | list | tuple):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(item, f"{path}[{key!r}]")
    elif tree is not None:
        yield path, tree


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """New containers of the same structure."""
    remaining = iter(new_leaves)
    if isinstance(tree, dict):
        return {key: rebuilt(item, remaining) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([rebuilt(item, remaining) for item in tree])
    return None if tree is None else next(remaining)
