// The online softmax: one reduction carries the maximum so far, and the sum of exp(x - maximum).
#include <limits>

#include "weft/backend/xla/hlo/builder.h"

namespace weft::xla {

Value print_logsumexp(Hlo& hlo, const Sizes& axes, const Value& x, const Type& result) {
  const auto number = [&](double value) { return hlo.constant({DType::kFloat32, {}}, {value}); };
  const Type scalar = scalar_type("f32");
  // Only the sum with the smaller maximum is rescaled, which takes one exponential.
  const std::string merge = hlo.region(Types(4, scalar), "return", [&](const Values& in) -> Values {
    const Value is_first = hlo.compare("GT", in[0], in[2]);
    const Value gap = hlo.op("abs", {hlo.binary("subtract", in[0], in[2])}, scalar);
    const Value scale = hlo.op("exponential", {hlo.op("negate", {gap}, scalar)}, scalar);
    const Value kept = hlo.op("select", {is_first, in[1], in[3]}, scalar);
    const Value scaled = hlo.op("select", {is_first, in[3], in[1]}, scalar);
    return {hlo.op("select", {is_first, in[0], in[2]}, scalar),
            hlo.binary("add", kept, hlo.binary("multiply", scaled, scale))};
  });
  // XLA may merge two initial values, and minus infinity less itself is NaN.
  const Values reduced =
      hlo.emit("reduce",
               {hlo.convert(x, "f32"), hlo.broadcast(number(1), x.type.sizes),
                number(std::numeric_limits<float>::lowest()), number(0)},
               Types(2, result.of("f32")), "dimensions = " + array_attribute(axes), {merge});
  return hlo.convert(hlo.binary("add", reduced[0], hlo.op("log", {reduced[1]}, reduced[1].type)),
                     result.element);
}

}  // namespace weft::xla
