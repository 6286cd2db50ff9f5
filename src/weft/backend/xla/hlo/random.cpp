// The generator of base/random.h, bit for bit.
#include <array>

#include "weft/backend/xla/hlo/builder.h"

namespace weft::xla {
namespace {

using Words = std::array<Value, 2>;

Words threefry(Hlo& hlo, const Value& key, const Words& counter) {
  constexpr int64_t kParity = 0x1BD11BDA;
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const Value bits = hlo.op("bitcast_convert", {key}, key.type.of("ui32"));
  Values schedule;
  for (const int word : {0, 1})
    schedule.push_back(
        hlo.broadcast(hlo.reshape(hlo.slice(bits, 0, word, 1), {}), counter[0].type.sizes));
  schedule.push_back(hlo.binary("xor", hlo.binary("xor", schedule[0], schedule[1]), kParity));

  Value left = hlo.binary("add", counter[0], schedule[0]);
  Value right = hlo.binary("add", counter[1], schedule[1]);
  for (int round = 0; round < 20; ++round) {
    const int distance = kRotations[round % 8];
    left = hlo.binary("add", left, right);
    const Value high = hlo.binary("shift_left", right, distance);
    const Value low = hlo.binary("shift_right_logical", right, 32 - distance);
    right = hlo.binary("xor", hlo.binary("or", high, low), left);
    if (round % 4 != 3) continue;
    const int group = round / 4 + 1;
    left = hlo.binary("add", left, schedule[group % 3]);
    right = hlo.binary("add", hlo.binary("add", right, schedule[(group + 1) % 3]), group);
  }
  return {left, right};
}

// Accelerators emulate 64-bit integers, so those are used only where an index needs them.
Words whole_indices(Hlo& hlo, const op::RandomUniform& op, const Values& operands) {
  const bool is_long = op.first_index + op.whole.elements() > int64_t{1} << 32;
  const Type type = {"tensor", op.window.sizes(), is_long ? "ui64" : "ui32"};
  Value index = hlo.splat(op.first_index, type);
  for (int axis = 0; axis < op.window.rank(); ++axis) {
    if (op.whole[axis].size == 1) continue;
    const Value start = hlo.broadcast(hlo.convert(operands[1 + axis], type.element), type.sizes);
    const Value along = hlo.binary("add", hlo.iota(type, axis), start);
    index = hlo.binary("add", index,
                       hlo.binary("multiply", along, op.whole.stride(op.whole[axis].axis)));
  }
  const Value high = is_long ? hlo.binary("shift_right_logical", index, 32) : hlo.splat(0, type);
  return {hlo.convert(index, "ui32"), hlo.convert(high, "ui32")};
}

}  // namespace

Value print_fold_in(Hlo& hlo, const Value& key, const Value& data) {
  const Value low = hlo.reshape(hlo.op("bitcast_convert", {data}, data.type.of("ui32")), {1});
  const Words words = threefry(hlo, key, {low, hlo.splat(0, low.type)});
  const Value joined =
      hlo.op("concatenate", {words[0], words[1]}, key.type.of("ui32"), "dimension = 0 : i64");
  // Without the barrier, XLA would make the key again for every value that is drawn from it.
  return hlo.op("optimization_barrier", {hlo.op("bitcast_convert", {joined}, key.type)}, key.type);
}

Value print_random_uniform(Hlo& hlo, const op::RandomUniform& op, const Values& operands) {
  const Value word = threefry(hlo, operands[0], whole_indices(hlo, op, operands))[0];
  const Value odd = hlo.binary("or", hlo.binary("shift_right_logical", word, 8), 1);
  const Value step = hlo.broadcast(hlo.constant({DType::kFloat32, {}}, {0x1p-24}), word.type.sizes);
  return hlo.binary("multiply", hlo.convert(odd, "f32"), step);
}

}  // namespace weft::xla
