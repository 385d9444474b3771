"""Operators and combiners as Triton expressions, with the functions that those call."""

from collections.abc import Sequence

from onepass.backends.gpu.arithmetic import Function
from onepass.formulas.value import Value
from onepass.ir.combiners import combine
from onepass.ir.nodes import Combiner
from onepass.ir.operators import Operator


def call(caller: Function, operator: Operator, operands: Sequence[Value]) -> str:
    """An expression for the operator's value. A formula of several steps becomes a function of its own."""
    body, texts = Function(), [operand.text for operand in operands]
    parameters = [body.named(f"{{{number}}}", operand.dtype) for number, operand in enumerate(operands)]
    result = body.library(operator.name, *parameters) if operator.libdevice else operator.formula(*parameters)
    if len(body.lines) <= 1 and not body.constants:
        return (body.lines[0].partition(" = ")[2] if body.lines else result.text).format(*texts)
    name = f"{operator.name}_{operands[-1].dtype.name}"
    _define(caller, name, parameters, body, [result])
    return f"{name}({', '.join(texts)})"


def combined(function: Function, combiner: Combiner, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    def apply(operator: Operator, operands: Sequence[Value]) -> Value:
        return function.value(call(function, operator, operands), operator.result_dtype(operands[-1].dtype))

    return combine(combiner, left, right, apply, function.constant)


def combining_function(caller: Function, combiner: Combiner) -> str:
    """The name of one that `tl.reduce` and `tl.associative_scan` can take."""
    if combiner not in caller.combiners:
        caller.combiners[combiner] = name = f"combine{len(caller.combiners)}"
        body = Function()
        left, right = (
            [body.named(f"{side}{number}", field.dtype) for number, field in enumerate(combiner.identity)]
            for side in ("left", "right")
        )
        _define(caller, name, left + right, body, combined(body, combiner, left, right))
    return caller.combiners[combiner]


def _define(caller: Function, name: str, parameters: Sequence[Value], body: Function, results: Sequence[Value]) -> None:
    body.emit(f"return {', '.join(result.text for result in results)}")
    text = body.text(name, [parameter.text for parameter in parameters]).format(*"abcdefgh")
    caller.definitions |= body.definitions | {text: None}
