"""SIMD vectors of float64 for Numba, whose own vectoriser gives up on loops through a tree.

These are LLVM's generic vectors, which it maps to whatever registers the processor has. A plain
float stands for a vector of one lane, and is repeated when it meets a wider one. Each operation
rounds a lane exactly as it rounds a float, so results do not depend on the width.

All of this is built with Numba's documented extension API.
"""

# Numba's extension API is only partly annotated.
# mypy: disable-error-code="no-untyped-call, untyped-decorator"

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# In compiled code, a view of an array as consecutive vectors. It checks no bounds.
Slots = Any

_DOUBLE = ir.DoubleType()
# Callers leave out an intrinsic's first parameter, which Numba's annotations get wrong.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


class _SlotsType(types.Type):
    def __init__(self, width: int) -> None:
        self.item = _LanesType(width) if width > 1 else types.float64
        super().__init__(f"Slots({width})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_DOUBLE, lanes.width))


@register_model(_SlotsType)
class _SlotsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: _SlotsType) -> None:
        super().__init__(manager, view, manager[view.item].get_value_type().as_pointer())


def _widest(*operands: Any) -> Any:
    return next((each for each in operands if isinstance(each, _LanesType)), types.float64)


def _spread(builder: Any, value: Any, wanted: Any) -> Any:
    """Widen `value` to the wanted type, by repeating a plain float in every lane."""
    if value.type == wanted:
        return value
    first = builder.insert_element(wanted(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), wanted.count)(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator that calls `emit` with every operand at the width of the result."""

    def generate(context: Any, builder: Any, call: Any, operands: Any) -> Any:
        wanted = context.get_value_type(call.return_type)
        return emit(builder, *(_spread(builder, each, wanted) for each in operands))

    return generate


def _call(builder: Any, name: str, result_type: Any, operands: Any) -> Any:
    """Emit a call to one of LLVM's built-in functions."""
    kind = ir.FunctionType(result_type, [each.type for each in operands])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, operands)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the address of an element of a contiguous array."""
    fields = cgutils.create_struct_proxy(array_type)(context, builder, value=array)
    return builder.gep(fields.data, [index])


def _define_arithmetic(operation: Any, instruction: Callable[..., Any]) -> None:
    def result_type(left: Any, right: Any) -> Any:
        result = _widest(left, right)
        fits = isinstance(result, _LanesType) and {left, right} <= {result, types.float64}
        return result if fits else None

    type_callable(operation)(lambda _: result_type)
    for pair in (
        (_LanesType, _LanesType),
        (_LanesType, types.float64),
        (types.float64, _LanesType),
    ):
        lower_builtin(operation, *pair)(_lanewise(instruction))


_define_arithmetic(operator.add, ir.IRBuilder.fadd)
_define_arithmetic(operator.sub, ir.IRBuilder.fsub)
_define_arithmetic(operator.mul, ir.IRBuilder.fmul)
_define_arithmetic(operator.truediv, ir.IRBuilder.fdiv)


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c, as one instruction where the processor has it.

    Leaving this to fast-math could fuse it at one width and not at another, which round
    differently.
    """

    def emit(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        name = "llvm.fmuladd." + ("f64" if kind == _DOUBLE else f"v{kind.count}f64")
        return _call(builder, name, kind, operands)

    return _widest(a, b, c)(a, b, c), _lanewise(emit)


@_intrinsic
def keep_if_at_most(_: Any, kept: Any, value: Any, limit: Any) -> Any:
    """Give `kept` where value <= limit, and 0 elsewhere, NaN included."""

    def emit(builder: Any, kept: Any, value: Any, limit: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", value, limit), kept, kept.type(None))

    return _widest(kept, value, limit)(kept, value, limit), _lanewise(emit)


@_intrinsic
def prefetch(_: Any, records: Any, index: Any) -> Any:
    """Ask the processor to start loading a record of up to 128 bytes into its cache.

    An index past the end of the array is harmless, as nothing is read.
    """

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        first = builder.bitcast(
            _address(context, builder, records, *operands), ir.IntType(8).as_pointer()
        )
        number = ir.IntType(32)
        to_read, to_keep, as_data = number(0), number(3), number(1)
        for line in (first, builder.gep(first, [number(64)])):
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, to_read, to_keep, as_data])

    return types.none(records, types.intp), generate


@_intrinsic
def slots(_: Any, array: Any, start: Any, width: Any) -> Any:
    """View a contiguous float64 array, from `start` on, as vectors of a constant width."""
    view = _SlotsType(width.literal_value)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        first = _address(context, builder, array, *operands[:2])
        return builder.bitcast(first, context.get_value_type(view))

    return view(array, types.intp, width), generate


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda view, index: view.item(view, types.intp) if isinstance(view, _SlotsType) else None


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    def signature(view: Any, index: Any, value: Any) -> Any:
        fits = isinstance(view, _SlotsType) and value in (view.item, types.float64)
        return types.none(view, types.intp, value) if fits else None

    return signature


@lower_builtin(operator.getitem, _SlotsType, types.intp)
def _load(context: Any, builder: Any, call: Any, operands: Any) -> Any:
    view, index = operands
    return builder.load(builder.gep(view, [index]), align=8)


@lower_builtin(operator.setitem, _SlotsType, types.intp, types.Any)
def _store(context: Any, builder: Any, call: Any, operands: Any) -> None:
    view, index, value = operands
    value = _spread(builder, value, context.get_value_type(call.args[0].item))
    builder.store(value, builder.gep(view, [index]), align=8)
