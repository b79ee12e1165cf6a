"""Eight sums at once, as vector instructions that the compiler would not find by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8


@intrinsic
def add_lanes(_: Any, target: Any, cell: Any, scale: Any, source: Any) -> Any:
    """Add `scale * source[:8]` to the `cell`-th run of eight numbers in `target`.

    Both arrays are C-contiguous float64, and no bound is checked.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def address(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            return builder.bitcast(array.data, vector.as_pointer())

        scales = ir.Constant(vector, ir.Undefined)
        for lane in range(LANES):
            scales = builder.insert_element(scales, arguments[2], ir.IntType(32)(lane))
        at = builder.gep(address(0), [arguments[1]])
        product = builder.fmul(scales, builder.load(address(3), align=8), flags=["contract"])
        builder.store(builder.fadd(builder.load(at, align=8), product, flags=["contract"]), at, 8)
        return context.get_dummy_value()

    return types.void(target, types.int64, types.float64, source), generate
