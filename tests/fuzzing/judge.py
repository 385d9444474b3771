"""Runs a program jitted and plain, and says how the two differ.

Everything must match bit for bit. An operation that may be inexact is annotated with a bound. The jitted program also
returns a copy of each such result. The plain one checks that copy against its own result, and goes on from the copy.
So each bound covers one operation on identical operands, and no error is carried into what follows.
"""

import ast
import itertools
import re
import traceback
import warnings
from pathlib import Path

import numpy as np
from agreement import assert_same, leaves, outcome
from scipy import special

import onepass
from fuzzing.arrays import Arguments
from fuzzing.bounds import BOUNDS, outside
from fuzzing.operators import OPERATORS, PLAIN_LOOPS

LEFT_TO_NUMPY = {
    "overlap": "",
    "a view of": "",
    "a table is out of order": "searchsorted|interp|digitize|histogram",
    "assignment destination is read-only": r"copyto|\.at\(|\.real =",  # NumPy does not always check.
    r"an operator on \w+\[.*\b0\b|an operand is empty|shape mismatch": "onepass",
}
"""Patterns for the refusals that are no faults, and for what a program must hold to deserve each."""


class Fault(AssertionError):
    """Its arguments are a kind, which shrinking preserves, and the details."""


def namespace(library=PLAIN_LOOPS):
    return {"np": np, "special": special, "onepass": library, **OPERATORS}


def check(source, seed=0, *, strict=True, **settings):
    """Raise `Fault` unless a traced call and the later ones, with new data, all give NumPy's answer."""
    parameters = ast.parse(source).body[0].args.args
    recipes = [(parameter.arg, ast.unparse(parameter.annotation)) for parameter in parameters]
    function, reference = _Witnessed().define(source, namespace(onepass)), _Reference(source)
    jitted, lenient = onepass.jit(function, strict=strict), onepass.jit(function)
    # A number that changes is traced twice, and is a variable of the replay from then on.
    for call in range(3 if re.search(r"scalar\(|\bcall\b", source) else 2):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), onepass.settings(**settings):
            ours, theirs = Arguments(seed, call, recipes), Arguments(seed, call, recipes)
            try:
                got = outcome(jitted, ours.values.values())
            except onepass.TraceError as error:
                if not any(
                    re.search(why, str(error)) and re.search(sign, source) for why, sign in LEFT_TO_NUMPY.items()
                ):
                    raise Fault(f"refused: {re.sub(r'[0-9]+', 'N', str(error))[:90]}", str(error)) from error
                ours = Arguments(seed, call, recipes)  # The refusal may have come after a plain run.
                got = outcome(lenient, ours.values.values())
            got, witnesses = (got, None) if isinstance(got, Exception) else got
            want = reference.run(theirs.values.values(), witnesses)
            if "onepass" in source and isinstance(got, Exception) and isinstance(want, Exception):
                continue  # The plain loops word no errors of their own.
            _compare([got, *ours.arrays()], [want, *theirs.arrays()], f"call {call}")
            if not ours.margins_are_intact():
                raise Fault("wrote outside an array", f"call {call}")


def _compare(got, want, when):
    if isinstance(got[0], Exception) and type(got[0]) is not type(want[0]):
        frame = traceback.extract_tb(got[0].__traceback__)[-1]
        raise Fault(
            f"raised {type(got[0]).__name__} in {Path(frame.filename).name}:{frame.name}", repr(got[0])
        ) from got[0]
    if isinstance(want[0], Exception) and not isinstance(got[0], Exception):
        raise Fault(f"did not raise {type(want[0]).__name__}", f"{when}: {want[0]!r}")
    for a, b in zip(leaves(got), leaves(want), strict=False):
        if type(a) is not type(b):
            raise Fault(f"gave {type(a).__name__}, not {type(b).__name__}", when)
        if isinstance(b, np.ndarray | np.generic):
            _require("wrong value", a, b, _differing, when)
    try:
        assert_same(got, want)
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[1].line
        raise Fault(f"failed {line}", f"{when}: {str(error)[:300]}") from error


def _differing(got, want):
    if got.tobytes() == want.tobytes():
        return np.False_
    if want.dtype.kind == "c":
        return _differing(got.real, want.real) | _differing(got.imag, want.imag)
    if want.dtype.kind == "b":
        return got.view(np.uint8) != want.view(np.uint8)
    return ((got != want) | (np.signbit(got) != np.signbit(want))) & ~(np.isnan(got) & np.isnan(want))


def _require(kind, got, want, find_wrong, when):
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise Fault("wrong dtype or shape", f"{when}: {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
    if (wrong := np.asarray(find_wrong(got, want))).any():
        places = np.argwhere(wrong)[:4].tolist()
        raise Fault(
            kind, f"{when}: {got[wrong][:4].tolist()}, not {want[wrong][:4].tolist()} at {places} of {want.dtype}"
        )


class _Rewriter(ast.NodeTransformer):
    def define(self, source, scope):
        exec(compile(ast.fix_missing_locations(self.visit(ast.parse(source))), "<program>", "exec"), scope)
        return scope["program"]

    def visit_arg(self, node):
        return ast.arg(node.arg)


class _Witnessed(_Rewriter):
    def visit_FunctionDef(self, node):
        self.generic_visit(node)
        node.body[:0] = ast.parse("witnesses = []").body
        node.body[-1].value = ast.Tuple([node.body[-1].value, ast.Name("witnesses", ast.Load())], ast.Load())
        return node

    def visit_AnnAssign(self, node):
        name = node.target.id
        return ast.parse(f"{name} = {ast.unparse(node.value)}; witnesses.append(np.array({name}))").body


class _Reference(_Rewriter):
    def __init__(self, source):
        self._numbers = itertools.count()
        self._function = self.define(source, {**namespace(), **BOUNDS, "adopt": self._adopt})

    def run(self, arguments, witnesses):
        """There are no witnesses after an exception, which comes from the plain function on both sides."""
        self._witnesses = None if witnesses is None else iter(witnesses)
        self._own_error = None
        result = outcome(self._function, arguments)
        if self._own_error:
            raise self._own_error
        return result

    def visit_AnnAssign(self, node):
        operands = ", ".join(dict.fromkeys(each.id for each in node.annotation.args if isinstance(each, ast.Name)))
        bound, value = ast.unparse(node.annotation), ast.unparse(node.value)
        return ast.parse(f"{node.target.id} = adopt({value}, lambda: {bound}, lambda {operands}: {value})").body

    def visit_BinOp(self, node):
        """Name each intermediate, or NumPy may reuse a large one for the next result, in another memory order."""
        return ast.NamedExpr(ast.Name(f"_{next(self._numbers)}", ast.Store()), self.generic_visit(node))

    def _adopt(self, want, bound, operation):
        if self._witnesses is None or (got := next(self._witnesses, None)) is None:
            return want
        try:
            _require("out of bounds", got, want, lambda a, b: outside(a, b, bound()(operation, b)), "one operation")
        except Exception as error:  # Not to be taken for the program's own.
            self._own_error = error
            raise
        if not isinstance(want, np.ndarray):
            return got[()] if isinstance(want, np.generic) else got.item()
        if want.flags.writeable:
            want[...] = got
        return want
