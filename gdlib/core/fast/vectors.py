"""Four floats as one value inside Numba, and a prefetch. LLVM maps them onto any processor.

Numba vectorises plain loops too, but not with a prefetch in them, and it leaves slow remainders
on rows as short as a table's.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from gdlib.core.fast.layout import LANES

# Inside compiled code these have other signatures than a type checker sees.
intrinsic: Any = extending.intrinsic
uint64: Any = types.uint64

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT = ir.IntType(32)
_FAST = ("contract", "reassoc")


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("gdlib_vector")


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


vector = VectorType()


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """To the four floats from array[i, j] on."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_pointer(context, builder, signature, arguments), align=1)
        return loaded if array.dtype == types.float64 else builder.fpext(loaded, _VECTOR)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Four copies of a float."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(LANES):
            result = builder.insert_element(result, arguments[0], _INT(lane))
        return result

    return vector(types.float64), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(builder.fmul(*arguments[:2], flags=_FAST), arguments[2], flags=_FAST)

    return vector(vector, vector, vector), emit


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each of four vectors, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def paired(left: Any, right: Any, *choices: list[int]) -> Any:
            masks = (ir.Constant(ir.VectorType(_INT, LANES), lanes) for lanes in choices)
            return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        halves = (
            paired(*pair, [0, 4, 2, 6], [1, 5, 3, 7]) for pair in (arguments[:2], arguments[2:])
        )
        return paired(*halves, [0, 1, 4, 5], [2, 3, 6, 7])

    return vector(vector, vector, vector, vector), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing an address into the cache. It is only a hint, so any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(hint, [pointer, _INT(0), _INT(3), _INT(1)])

    return types.void(types.intp), emit
