#include "weft/graph/type_rules.h"

#include "weft/base/arithmetic.h"
#include "weft/graph/function.h"

namespace weft {
namespace {

using Types = std::vector<TensorType>;

TensorType floats(Shape shape = {}) { return {DType::kFloat32, std::move(shape)}; }
TensorType ints(Shape shape = {}) { return {DType::kInt32, std::move(shape)}; }

struct TypeRules {
  Types operator()(const op::Input& op) const { return {op.type}; }
  Types operator()(const op::Iota& op) const { return {ints({op.dim})}; }
  Types operator()(const op::Label& /*op*/) const { return {type(0)}; }
  Types operator()(const op::StopGradient& /*op*/) const { return {type(0)}; }
  Types operator()(const OneOf<op::Transfer, op::Vary> auto& /*op*/) const { return {type(0)}; }
  Types operator()(const op::Kernel& op) const { return op.results; }
  Types operator()(const op::Convert& op) const { return {{op.dtype, like(0, shape(0)).shape}}; }

  Types operator()(const op::Barrier& /*op*/) const {
    Types types;
    for (const Tensor& operand : inputs) types.push_back(operand.type());
    return types;
  }

  Types operator()(const op::Constant& op) const {
    if (std::ssize(op.values) != op.type.shape.elements()) {
      fail("{} values do not fill {}", op.values.size(), op.type.to_string());
    }
    return {op.type};
  }

  Types operator()(const op::Elementwise& op) const {
    if (op.fn == Fn::kSelect) {
      expect(0, ints(shape(1)));
      expect(2, type(1));
      return {type(1)};
    }
    if (op.fn == Fn::kToFloat) {
      expect(0, ints(shape(0)));
      return {floats(shape(0))};
    }
    if (op.fn < Fn::kAdd) expect_float(0);
    if (op.fn == Fn::kQuotient) expect(0, ints(shape(0)));
    if (op.fn >= Fn::kDivide) expect(1, type(0));
    return {op.fn == Fn::kLess || op.fn == Fn::kEqual ? ints(shape(0)) : type(0)};
  }

  Types operator()(const op::Broadcast& op) const {
    if (!op.shape.covers(shape(0))) fail("{} lacks an axis of the operand", op.shape.to_string());
    check_shared_sizes(shape(0), op.shape);
    return {{type(0).dtype, op.shape}};
  }

  Types operator()(const op::Reshape& op) const {
    if (op.shape.elements() != shape(0).elements()) {
      fail("{} has another number of elements", op.shape.to_string());
    }
    return {{type(0).dtype, op.shape}};
  }

  Types operator()(const op::Dot& op) const {
    expect(1, like(0, shape(1)));
    const DotAxes axes(shape(0), shape(1), op.axes);
    const Shape result = axes.batch + axes.left + axes.right;
    return {op.gives_float32 ? floats(result) : like(0, result)};
  }

  Types operator()(const op::Reduce& op) const {
    return {{type(0).dtype, shape(0).without(shape(0).ordered(op.axes).axes())}};
  }

  Types operator()(const op::RunningSum& op) const { return {window(shape(0).dim(op.axis))}; }

  Types operator()(const op::TopK& op) const {
    expect_rank_from(0, 1);
    const Dim last = shape(0).back();
    return {ints(window(last.axis(op.picks.size)).shape.replaced(last.axis, {op.picks}))};
  }

  Types operator()(const op::SortOrder& /*op*/) const {
    expect_rank(0, 1);
    expect(0, ints(shape(0)));
    return {type(0)};
  }

  Types operator()(const op::Gather& /*op*/) const {
    expect(1, ints(shape(1)));
    if (shape(0).rank() == 0) fail("the table has no axis");
    return {{type(0).dtype, shape(0).replaced(shape(0)[0].axis, shape(1))}};
  }

  Types operator()(const op::ScatterAdd& /*op*/) const {
    expect_float(0);
    expect(2, (*this)(op::Gather{})[0]);
    return {type(0)};
  }

  Types operator()(const op::Scatter& /*op*/) const {
    expect(2, (*this)(op::Gather{})[0]);
    return {type(0)};
  }

  Types operator()(const op::Encode& op) const {
    expect_rank_from(0, 1);
    const Axis fields = shape(0).back().axis;
    expect(0, floats(shape(0).replaced(fields, {fields(fields_in_word(op.format))})));
    return {ints(shape(0).without({fields}))};
  }

  Types operator()(const op::Decode& op) const {
    expect(0, ints(shape(0)));
    return {floats(shape(0) + Shape{op.fields(fields_in_word(op.format))})};
  }

  Types operator()(const op::Slice& op) const {
    expect(1, ints());
    return {window(op.window)};
  }

  Types operator()(const op::UpdateSlice& op) const {
    expect(1, window(shape(1).dim(op.axis)));
    expect(2, ints());
    return {type(0)};
  }

  Types operator()(const op::Join& op) const {
    int64_t total = 0;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (shape(i).rank() != shape(0).rank()) fail("operand {} has another number of axes", i);
      const Dim& own = shape(i)[shape(0).index_of(op.axis)];
      expect(i, {type(0).dtype, shape(0).replaced(op.axis, {own})});
      total += own.size;
    }
    return {{type(0).dtype, shape(0).replaced(op.axis, {op.axis(total)})}};
  }

  Types operator()(const op::Cut& op) const {
    Types results;
    int64_t left = shape(0).size(op.axis);
    for (const Dim& part : op.parts) {
      results.push_back({type(0).dtype, shape(0).replaced(op.axis, {part})});
      left -= part.size;
    }
    if (left != 0) fail("the parts do not fill the axis {}", op.axis.name);
    return results;
  }

  Types operator()(const op::FoldIn& /*op*/) const {
    expect(0, random_key_type());
    expect(1, ints());
    return {type(0)};
  }

  Types operator()(const op::RandomUniform& op) const {
    expect(0, random_key_type());
    for (int i = 0; i < op.window.rank(); ++i) expect(1 + i, ints());
    return {floats(op.window)};
  }

  Types operator()(const op::DeviceIndex& /*op*/) const { return {ints()}; }
  Types operator()(const op::Split& op) const { return {part(type(0), op.axis, op.group)}; }

  Types operator()(const op::Collective& op) const {
    Types results;
    for (int i = 0; i < std::ssize(op.routes); ++i) {
      const op::Collective::Route& route = op.routes[i];
      TensorType result = type(i);
      if (op.joins()) {
        result.shape = result.shape.replaced(route.joined.axis, {route.joined});
        expect(i, part(result, route.joined.axis, op.group));
      }
      results.push_back(op.splits() ? part(result, route.split, op.group) : result);
    }
    return results;
  }

  Types operator()(const op::RaggedAllToAll& op) const {
    expect_rank(0, 2);
    return {like(0, {shape(0)[0].axis(op.result_rows), shape(0)[1]})};
  }

  Types operator()(const op::Scan& op) const {
    const Function& body = *op.body;
    if (op.usual_steps) {
      expect(0, {DType::kInt32, {}});
      if (op.reverse || std::ssize(body.outputs) > op.carries)
        fail("a counted loop runs forward, and collects nothing");
    }
    const auto stacked = [&](const Tensor& slice) {
      return TensorType{slice.dtype(), Shape{op.steps} + slice.shape()};
    };
    for (int i = 0; i < std::ssize(body.inputs); ++i) {
      expect(i, i < op.constants + op.carries ? body.inputs[i].type() : stacked(body.inputs[i]));
    }
    Types results;
    for (int i = 0; i < std::ssize(body.outputs); ++i) {
      if (i < op.carries) expect(op.constants + i, body.outputs[i].type());
      results.push_back(i < op.carries ? body.outputs[i].type() : stacked(body.outputs[i]));
    }
    return results;
  }

  Types operator()(const op::RmsNorm& /*op*/) const {
    expect_rank_from(0, 1);
    expect(1, like(1, {shape(0).back()}));
    return {type(0)};
  }

  Types operator()(const op::Rotary& /*op*/) const {
    expect_rank_from(0, 2);
    expect_rank_from(1, 1);
    const Dim features = shape(0).back();
    if (features.size % 2 != 0) fail("the axis {} is odd", features.axis.name);
    const Shape tokens = shape(0).without({shape(0)[shape(0).rank() - 2].axis, features.axis});
    expect(1, floats(tokens + Shape{shape(1).back().axis(features.size / 2)}));
    expect(2, type(1));
    return {type(0)};
  }

  Types operator()(const op::GatedActivation& /*op*/) const {
    expect_float(0);
    expect(1, type(0));
    return {type(0)};
  }

  Types operator()(const OneOf<op::RmsNormGrad, op::GatedActivationGrad> auto& op) const {
    expect(2, (*this)(op.forward)[0]);
    return {type(0), type(1)};
  }

  Types operator()(const op::Attention& /*op*/) const {
    expect_rank_from(0, 4);
    expect_rank_from(1, 4);
    const Shape& query = shape(0);
    const Shape& key = shape(1);
    expect(0, like(0, {query[0], query[1], query[2], query[3]}));
    expect(1, like(0, {query[0], key[1], key[2], query[3]}));
    const Dim features = shape(2).dim(query[3].axis);
    expect(2, like(0, key.replaced(features.axis, {features})));
    for (const int i : {3, 4}) expect(i, ints({query[0], query[1]}));
    for (const int i : {5, 6}) expect(i, ints({key[0], key[1]}));
    if (query[2].size % key[2].size != 0) fail("the key heads do not divide the query heads");
    return {like(0, query.replaced(features.axis, {features})),
            floats({query[0], query[2], query[1]})};
  }

  Types operator()(const op::AttentionGrad& /*op*/) const {
    const Types forward = (*this)(op::Attention{});
    expect(7, forward[0]);
    expect(8, forward[1]);
    expect(9, forward[0]);
    if (inputs.size() > 10) expect(10, forward[1]);
    return {type(0), type(1), type(2)};
  }

  Types operator()(const op::CrossEntropy& op) const {
    expect_rank_from(0, 1);
    const Dim embed = shape(0).back();
    if (shape(1).rank() != 2 || shape(1).dim(embed.axis) != embed) {
      fail("the projection must have the axis {} and a vocabulary", embed.axis.name);
    }
    expect(1, like(0, shape(1)));
    expect(2, ints(shape(0).without({embed.axis})));
    expect(3, floats(shape(2)));
    Types results = {op.is_by_token ? type(3) : floats(), floats()};
    for (int operand = 0; operand < op.gradients(); ++operand) results.push_back(type(operand));
    return results;
  }

  Types operator()(const op::Regroup& /*op*/) const {
    expect_rank_from(0, 1);
    for (const int i : {1, 2}) expect_rank(i, 2);
    expect(1, ints(shape(1)));
    expect(2, ints({shape(2)[0], shape(0)[0]}));
    return {like(0, shape(0).replaced(shape(0)[0].axis, {shape(1)[1]}))};
  }

  Types operator()(const op::GroupedDot& /*op*/) const {
    expect_rank(0, 2);
    expect_rank(1, 3);
    expect(1, like(0, shape(1)));
    expect(2, ints({shape(1)[0]}));
    const DotAxes axes(shape(0), shape(1), {shape(0)[1].axis});
    return {like(0, axes.left + axes.right.without({shape(1)[0].axis}))};
  }

  Types operator()(const op::GroupedOuter& /*op*/) const {
    expect_rank(0, 2);
    expect_rank(2, 1);
    expect(1, like(0, {shape(0)[0], shape(1).back()}));
    expect(2, ints(shape(2)));
    return {like(0, {shape(2)[0], shape(0)[1], shape(1)[1]})};
  }

  Types operator()(const op::Experts& /*op*/) const {
    for (const int i : {0, 1, 3}) expect_rank(i, 3);
    const Shape& x = shape(0);
    const Shape& up = shape(3);
    expect(1, ints({x[0], x[1], shape(1)[2]}));
    expect(2, floats(shape(1)));
    for (const int i : {3, 4}) expect(i, like(0, {up[0], x[2], up[2]}));
    expect(5, like(0, {up[0], up[2], x[2]}));
    for (int i = 6; i < std::ssize(inputs); ++i) expect(i, like(0, {up[0], up[2]}));
    return {type(0)};
  }

  Types operator()(const op::QuantizedDot& op) const {
    return op.grouped ? (*this)(*op.grouped) : (*this)(op::Dot{op.axes});
  }

  Types operator()(const op::Unpack& op) const {
    const Axis words = shape(0).back().axis;
    expect(0,
           ints(shape(0).replaced(words, {words(op.layout.matrices * op.layout.matrix_words())})));
    return {{op.weights.dtype, shape(0).replaced(words, op.weights.shape)}};
  }

  Types operator()(const op::Screen& op) const {
    const Axis words = shape(0).back().axis;
    expect(0, ints({words(op.layout.matrix_words())}));
    return {ints({words(ScreenLayout(op.layout).words())})};
  }

  Types operator()(const op::ScreenedDot& op) const {
    const PackedLayout& layout = op.matrix.layout;
    const Axis words = shape(1).back().axis;
    expect_float(0);
    expect(1, ints({words(layout.matrix_words())}));
    expect(2, ints({words(ScreenLayout(layout).words())}));
    const DotAxes axes(shape(0), op.matrix.weights.shape, {shape(0).back().axis});
    expect(3, ints({words(axes.left.elements() * ceil_div(layout.columns, 32))}));
    return {floats(axes.left + axes.right)};
  }

  Types operator()(const op::CacheWrite& op) const {
    expect_pool(op.layout);
    expect_rank(3, 2);
    const Shape heads = shape(3) + Shape{shape(0)[2]};
    expect(1, floats(heads + Shape{shape(1).back().axis(op.layout.features)}));
    expect(2, floats(heads));
    expect(3, ints(shape(3)));
    return {type(0)};
  }

  Types operator()(const op::CacheRead& op) const {
    expect_pool(op.layout);
    expect_rank(1, 2);
    expect(1, ints(shape(1)));
    expect(2, ints({shape(1)[0]}));
    return {{op.dtype,
             {shape(1)[0], op.tokens(shape(1)[1].size * shape(0)[1].size), shape(0)[2],
              op.features(op.layout.features)}}};
  }

  Types operator()(const op::SumOfSquares& /*op*/) const {
    expect_float(0);
    return {floats()};
  }

  Types operator()(const op::AdamUpdate& /*op*/) const {
    for (int i = 0; i < 10; ++i) expect(i, i < 4 ? like(i, shape(0)) : floats());
    return {type(0), type(2), type(3), floats()};
  }

  static TensorType part(const TensorType& whole, Axis axis, const DeviceGroup& group) {
    return {whole.dtype,
            whole.shape.replaced(axis, {axis(ceil_div(whole.shape.size(axis), group.size()))})};
  }

  const TensorType& type(int operand) const {
    if (operand >= std::ssize(inputs)) fail("operand {} is missing", operand);
    return inputs[operand].type();
  }
  const Shape& shape(int operand) const { return type(operand).shape; }

  void expect(int operand, const TensorType& wanted) const {
    if (type(operand) != wanted) fail("operand {} must be {}", operand, wanted.to_string());
  }

  void expect_pool(const CacheLayout& layout) const {
    expect_rank(0, 4);
    const Shape& pool = shape(0);
    if (is_float(type(0).dtype))
      return expect(0, like(0, {pool[0], pool[1], pool[2], pool[3].axis(layout.features)}));
    expect(0, ints({pool[0], pool[1].axis(round_up(pool[1].size, kLineWords)), pool[2],
                    pool[3].axis(layout.words())}));
  }

  void expect_float(int operand) const {
    if (!is_float(type(operand).dtype)) expect(operand, floats(shape(operand)));
  }

  // `dims` in the float type of an operand.
  TensorType like(int operand, const Shape& dims) const {
    expect_float(operand);
    return {type(operand).dtype, dims};
  }

  void expect_rank(int operand, int rank) const {
    if (shape(operand).rank() != rank) fail("operand {} needs {} axes", operand, rank);
  }

  void expect_rank_from(int operand, int rank) const {
    expect_float(operand);
    if (shape(operand).rank() < rank) fail("operand {} needs {} axes", operand, rank);
  }

  TensorType window(Dim dim) const {
    if (dim.size > shape(0).size(dim.axis)) fail("{} has no {} elements", dim.axis.name, dim.size);
    return {type(0).dtype, shape(0).replaced(dim.axis, {dim})};
  }

  const Tensors& inputs;
};

}  // namespace

TensorType random_key_type() { return ints({Axis{"key_words"}(2)}); }

std::vector<TensorType> infer_types(const Op& operation, const Tensors& inputs) {
  return std::visit(TypeRules{inputs}, operation);
}

void check_shared_sizes(const Shape& a, const Shape& b) {
  for (const Dim& dim : a) {
    if (b.has(dim.axis) && b.size(dim.axis) != dim.size) {
      fail("the axis {} has the sizes {} and {}", dim.axis.name, dim.size, b.size(dim.axis));
    }
  }
}

DotAxes::DotAxes(const Shape& lhs, const Shape& rhs, const Axes& axes)
    : contracted(lhs.only(axes)),
      batch(lhs.only(rhs.axes()).without(axes)),
      left(lhs.without(rhs.axes())),
      right(rhs.without(lhs.axes())) {
  for (const Axis axis : axes) {
    if (!lhs.has(axis) || !rhs.has(axis)) fail("both operands need the axis {}", axis.name);
  }
  check_shared_sizes(lhs, rhs);
}

}  // namespace weft
