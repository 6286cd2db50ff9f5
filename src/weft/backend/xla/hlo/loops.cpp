#include "weft/backend/xla/hlo/builder.h"
#include "weft/graph/function.h"

namespace weft::xla {
namespace {

// The state is a counter, the carried values, and the stacks that are being filled.
class LoopPrinter {
 public:
  using Body = std::function<Values(const Values&)>;

  LoopPrinter(Hlo& hlo, const Node& node, Values operands, const Body& body)
      : hlo_(hlo),
        node_(node),
        op_(std::get<op::Scan>(node.op)),
        in_(std::move(operands)),
        body_(body) {}

  Values print() {
    // XLA inlines a loop of one step, and would then reuse what this one is meant to recompute.
    if (op_.steps.size == 1 && op_.reverse && !op_.remat.keep_everything)
      in_ = print_barrier(hlo_, in_);
    Values state = {hlo_.splat(0, scalar_type("i32"))};
    for (int i = 0; i < std::ssize(node_.types); ++i)
      state.push_back(i < op_.carries ? in_[op_.constants + i]
                                      : hlo_.splat(0, tensor_type(node_.types[i])));
    const int64_t left_over = op_.is_double_buffered ? op_.steps.size % 2 : 0;
    const Types types = types_of(state);
    const std::string condition = hlo_.region(types, "return", [&](const Values& now) {
      return Values{hlo_.compare("LT", now[0],
                                 op_.usual_steps
                                     ? hlo_.binary("minimum", in_[0], op_.steps.size)
                                     : hlo_.splat(op_.steps.size - left_over, now[0].type))};
    });
    const std::string body = hlo_.region(types, "return", [&](const Values& now) {
      const Values next = step(now, false);
      return op_.is_double_buffered ? step(next, true) : next;
    });
    state = hlo_.emit("while", state, types, "", {condition, body});
    if (left_over > 0) state = step(state, false);
    return {state.begin() + 1, state.end()};
  }

 private:
  // The counter passes no barrier, or XLA could not tell how often the loop runs. The body's own
  // index does, so that the fetches which it starts wait until their buffer is free.
  Values step(Values state, bool follows_barrier) {
    const Value counter = state[0];
    const Value index =
        op_.reverse ? hlo_.binary("subtract", hlo_.splat(op_.steps.size - 1, counter.type), counter)
                    : counter;
    state[0] = index;
    if (follows_barrier) state = print_barrier(hlo_, state);
    Values arguments = in_;
    for (int i = op_.constants; i < std::ssize(in_); ++i) {
      if (i < op_.constants + op_.carries) {
        arguments[i] = state[1 + i - op_.constants];
      } else if (node_.inputs[i].node().is<op::Iota>()) {
        arguments[i] = state[0];
      } else {
        arguments[i] =
            hlo_.reshape(hlo_.slice(in_[i], 0, index, 1), op_.body->inputs[i].shape().sizes());
      }
    }
    const Values results = body_(arguments);
    for (int i = 0; i < std::ssize(results); ++i) {
      Sizes one = results[i].type.sizes;
      one.insert(one.begin(), 1);
      state[1 + i] = i < op_.carries
                         ? results[i]
                         : hlo_.update(state[1 + i], 0, index, hlo_.reshape(results[i], one));
    }
    state[0] = hlo_.binary("add", counter, 1);
    return state;
  }

  Hlo& hlo_;
  const Node& node_;
  const op::Scan& op_;
  Values in_;
  const Body& body_;
};

}  // namespace

Values print_barrier(Hlo& hlo, const Values& operands) {
  return hlo.emit("optimization_barrier", operands, types_of(operands));
}

Values print_loop(Hlo& hlo, const Node& node, Values operands,
                  const std::function<Values(const Values&)>& body) {
  return LoopPrinter(hlo, node, std::move(operands), body).print();
}

}  // namespace weft::xla
