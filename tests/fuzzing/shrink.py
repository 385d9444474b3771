"""Makes a failing program small, by any change to its syntax tree after which it fails in the same way."""

import ast
import re
from functools import partial

_OPERATIONS = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript


def shrink(source, still_fails, most_trials=600):
    best, tried, start = _tidied(ast.parse(source)), set(), 0
    while True:
        count = len(_edits(ast.parse(best)))
        # Going on from the last success, and round, spares the edits that have just failed.
        for number in [*range(min(start, count), count), *range(min(start, count))]:
            tree = ast.parse(best)
            _edits(tree)[number]()
            candidate = _tidied(tree)
            if candidate and candidate not in tried and _size(candidate) < _size(best):
                tried.add(candidate)
                if len(tried) > most_trials:
                    return best
                if still_fails(candidate):
                    best, start = candidate, number
                    break
        else:
            return best


def _size(source):
    return len(source), sum(map(int, re.findall(r"\b\d+\b", source)))


def _edits(tree):
    """Functions that each make one change to the tree, the boldest first."""
    function, blocks, expressions = tree.body[0], [], []
    result = function.body[-1]
    names = [node.id for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    results = [partial(setattr, result, "value", ast.Name(name)) for name in names]
    for node in ast.walk(function):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                for place, item in reversed([*enumerate(value)]):
                    if isinstance(item, ast.stmt) and item is not result:
                        blocks += [partial(value.__setitem__, slice(place, place + 1), getattr(item, "body", []))]
                        blocks += [partial(value.pop, place), *_bypasses(function, value, item)]
                    elif isinstance(item, ast.keyword) or (field == "elts" and node is result.value and value[1:]):
                        expressions.append(partial(value.pop, place))
                    elif isinstance(item, ast.expr):
                        expressions += [partial(value.__setitem__, place, part) for part in _parts(item)]
            elif isinstance(value, ast.expr) and field != "func" and not isinstance(node, ast.AnnAssign):
                expressions += [partial(setattr, node, field, part) for part in _parts(value)]
    constants = dict.fromkeys(node.value for node in ast.walk(function) if isinstance(node, ast.Constant))
    numbers = sorted((value for value in constants if type(value) is int and value > 1), reverse=True)
    smaller = [(old, new) for old in numbers for new in dict.fromkeys([1, 2, 3, old // 2, old - 1]) if new < old]
    return [*results, *blocks, *expressions, *(partial(_replace, function, "value", *pair) for pair in smaller)]


def _parts(node):
    """Expressions within this one that could take its place."""
    if isinstance(node, ast.Call):
        inner = [getattr(node.func, "value", None), *node.args]
    else:
        inner = [] if isinstance(node, ast.Tuple | ast.Slice | ast.List) else ast.iter_child_nodes(node)
    return [
        part for part in inner if isinstance(part, _OPERATIONS) or (isinstance(part, ast.Name) and _variables(part))
    ]


def _bypasses(function, block, statement):
    """Drop an assignment, and use one of its operands wherever its result was used."""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    if not isinstance(target, ast.Name) or not hasattr(statement, "value"):
        return []

    def bypass(name):
        block.remove(statement)
        _replace(function, "id", target.id, name)

    return [partial(bypass, name) for name in sorted(_variables(statement.value))]


def _replace(function, field, old, new):
    for node in ast.walk(function):
        if type(getattr(node, field, None)) is type(old) and getattr(node, field) == old:
            setattr(node, field, new)


def _variables(*nodes):
    names = {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
    return {name for name in names if re.fullmatch(r"[a-z]\d+", name)}


def _tidied(tree):
    """The text without unused parameters, or None if it is no longer a program."""
    function = tree.body[0]
    used = _variables(*function.body)
    for parameter in reversed(function.args.args[:]):
        if parameter.arg in used:
            used |= _variables(parameter.annotation)
        else:
            function.args.args.remove(parameter)
    try:
        source = ast.unparse(tree)
        compile(source, "<program>", "exec")
    except SyntaxError:
        return None
    return source
