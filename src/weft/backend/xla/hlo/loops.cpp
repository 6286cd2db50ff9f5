#include "weft/backend/xla/hlo/builder.h"
#include "weft/graph/function.h"

namespace weft::xla {

Values print_barrier(Hlo& hlo, const Values& operands) {
  return hlo.emit("optimization_barrier", operands, types_of(operands));
}

// The state is a counter, the carried values, and the stacks that are being filled.
Values print_loop(Hlo& hlo, const Node& node, Values operands,
                  const std::function<Values(const Values&)>& body) {
  const auto& op = std::get<op::Scan>(node.op);
  // The counter passes no barrier, or XLA could not tell how often the loop runs. The body's own
  // index does, so that the fetches which it starts wait until their buffer is free.
  const auto step = [&](Values state, bool follows_barrier) {
    const Value counter = state[0];
    const Value index =
        op.reverse ? hlo.binary("subtract", hlo.splat(op.steps.size - 1, counter.type), counter)
                   : counter;
    state[0] = index;
    if (follows_barrier) state = print_barrier(hlo, state);
    Values arguments = operands;
    for (int i = op.constants; i < std::ssize(operands); ++i) {
      if (i < op.constants + op.carries) {
        arguments[i] = state[1 + i - op.constants];
      } else if (node.inputs[i].node().is<op::Iota>()) {
        arguments[i] = state[0];
      } else {
        arguments[i] =
            hlo.reshape(hlo.slice(operands[i], 0, index, 1), op.body->inputs[i].shape().sizes());
      }
    }
    const Values results = body(arguments);
    for (int i = 0; i < std::ssize(results); ++i) {
      Sizes one = results[i].type.sizes;
      one.insert(one.begin(), 1);
      state[1 + i] = i < op.carries
                         ? results[i]
                         : hlo.update(state[1 + i], 0, index, hlo.reshape(results[i], one));
    }
    state[0] = hlo.binary("add", counter, 1);
    return state;
  };

  // XLA inlines a loop of one step, and would then reuse what this one is meant to recompute.
  if (op.steps.size == 1 && op.reverse && !op.remat.keep_everything)
    operands = print_barrier(hlo, operands);
  Values state = {hlo.splat(0, scalar_type("i32"))};
  for (int i = 0; i < std::ssize(node.types); ++i)
    state.push_back(i < op.carries ? operands[op.constants + i]
                                   : hlo.splat(0, tensor_type(node.types[i])));
  const int64_t left_over = op.is_double_buffered ? op.steps.size % 2 : 0;
  const Types types = types_of(state);
  const std::string condition = hlo.region(types, "return", [&](const Values& now) {
    return Values{hlo.compare("LT", now[0],
                              op.usual_steps ? hlo.binary("minimum", operands[0], op.steps.size)
                                             : hlo.splat(op.steps.size - left_over, now[0].type))};
  });
  const std::string steps = hlo.region(types, "return", [&](const Values& now) {
    const Values next = step(now, false);
    return op.is_double_buffered ? step(next, true) : next;
  });
  state = hlo.emit("while", state, types, "", {condition, steps});
  if (left_over > 0) state = step(state, false);
  return {state.begin() + 1, state.end()};
}

}  // namespace weft::xla
