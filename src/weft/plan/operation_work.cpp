#include "weft/plan/operation_work.h"

#include <algorithm>
#include <array>

#include "weft/backend/lowering.h"
#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/function.h"
#include "weft/graph/type_rules.h"

namespace weft::plan {
namespace {

double elements_of(const Tensor& x) { return static_cast<double>(x.shape().elements()); }

class Work {
 public:
  Work(const Node& node, const Manner& manner) : node_(node), in_(node.inputs), manner_(manner) {}

  template <typename Kind>
  Task operator()(const Kind& /*op*/) const {
    if constexpr (std::is_base_of_v<op::Composite, Kind>) return vector_work(4);
    Task task = vector_work(0);
    if (node_.is<op::Gather, op::Scatter, op::ScatterAdd>())
      task.indexed_rows = elements_of(in_[1]);
    return task;
  }

  Task operator()(const op::Elementwise& op) const {
    // A TPU multiplies by the reciprocal, and finds that of a repeated divisor once.
    const bool is_quick =
        op.fn == Fn::kRound || op.fn == Fn::kBinade || op.fn > Fn::kPower ||
        (op.fn == Fn::kDivide && manner_.fuses_matmuls && in_[1].node().is<op::Broadcast>());
    return vector_work(is_quick ? 1 : kTranscendental);
  }
  Task operator()(const op::Convert& /*op*/) const { return vector_work(1); }
  Task operator()(const op::RandomUniform& /*op*/) const { return vector_work(kRandom); }
  Task operator()(const op::SortOrder& /*op*/) const { return vector_work(kSort); }
  Task operator()(const op::GatedActivation& /*op*/) const { return vector_work(kSoftmax); }
  Task operator()(const op::GatedActivationGrad& /*op*/) const { return vector_work(kSoftmax + 4); }
  Task operator()(const op::AdamUpdate& /*op*/) const { return vector_work(kSoftmax + 4); }

  Task operator()(const op::Reduce& op) const {
    return over_operand(op.kind == op::Reduce::Kind::kLogSumExp ? kSoftmax + 4 : 1);
  }
  Task operator()(const op::RunningSum& /*op*/) const { return over_operand(4); }
  Task operator()(const op::TopK& op) const {
    return over_operand(2 * static_cast<double>(op.picks.size));
  }

  Task operator()(const op::Dot& op) const {
    const DotAxes axes(in_[0].shape(), in_[1].shape(), op.axes);
    return products({{static_cast<double>(axes.batch.elements()), axes.left.elements(),
                      axes.right.elements(), axes.contracted.elements(), arithmetic_of(op)}});
  }

  Task operator()(const op::GroupedDot& op) const {
    return products({{elements_of(in_[2]), rows_of_group(op.fill), node_.types[0].shape[1].size,
                      in_[0].shape()[1].size, arithmetic(), true}});
  }

  Task operator()(const op::GroupedOuter& op) const {
    return products({{elements_of(in_[2]), in_[0].shape()[1].size, in_[1].shape()[1].size,
                      rows_of_group(op.fill), arithmetic(), true}});
  }

  // The CPU's kernel. For XLA it has been written out.
  Task operator()(const op::CrossEntropy& op) const {
    const int64_t tokens = in_[2].shape().elements();
    const int64_t embed = in_[0].shape().back().size;
    const int64_t vocab = in_[1].shape().elements() / embed;
    Task task = products({{1.0 + op.gradients(), tokens, vocab, embed, arithmetic()}});
    task.vector_operations = static_cast<double>(tokens * vocab) * kSoftmax;
    const int64_t rows = cpu::loss_tile_rows(op, tokens);
    task.scratch_bytes = rows * vocab * size_of(in_[0].dtype());
    // Over many tiles, the projection's gradient is summed in float32.
    if (in_[0].dtype() == DType::kBFloat16 && op.gradients() == 2 && tokens > 4 * rows)
      task.scratch_bytes += vocab * embed * size_of(DType::kFloat32);
    return task;
  }

  Task operator()(const op::Attention& op) const { return attention(op.pattern, 1, 1); }

  // The TPU's two kernels each score the keys again.
  Task operator()(const op::AttentionGrad& op) const {
    Task task = is_mosaic() ? attention(op.pattern, 4, 3) : attention(op.pattern, 3, 2);
    if (manner_.is_xla) return task;
    // The CPU's kernel splits the queries among about 16 tasks, each with its own float32 sums.
    const Shape& key = in_[1].shape();
    const int64_t splits =
        std::min(ceil_div(16, key[0].size * key[2].size), ceil_div(in_[0].shape()[1].size, 64));
    task.scratch_bytes =
        splits * (key.elements() + in_[2].shape().elements()) * size_of(DType::kFloat32);
    return task;
  }

  // A call of cuDNN's attention. Its gradient applies the score function, and then the function's
  // own gradient.
  Task operator()(const op::Kernel& op) const {
    const bool is_gradient = op.results.size() == 3;
    const int64_t pairs = in_[0].shape()[1].size * in_[1].shape()[1].size;
    const double heads = op.usual_scores / static_cast<double>(pairs);
    Task task = is_gradient ? attention_matmuls(heads, 3, 2) : attention_matmuls(heads, 1, 1);
    task.name = is_gradient ? "cuDNN's attention gradient" : "cuDNN's attention";
    task.scratch_bytes = op.workspace_bytes;
    if (!op.score_function) return task;
    for (const Tensor& step : schedule(op.score_function->outputs)) {
      task.vector_operations +=
          (is_gradient ? 2 : 1) * op.usual_scores * work_of(step.node(), manner_).vector_operations;
    }
    return task;
  }

  Task operator()(const op::Collective& op) const {
    using Kind = op::Collective::Kind;
    double bytes = 0;
    for (size_t i = 0; i < in_.size(); ++i)
      bytes += static_cast<double>(std::max(in_[i].type().bytes(), node_.types[i].bytes()));
    const Activity activity = op.kind == Kind::kAllReduce       ? Activity::kAllReduce
                              : op.kind == Kind::kAllGather     ? Activity::kAllGather
                              : op.kind == Kind::kReduceScatter ? Activity::kReduceScatter
                              : op.kind == Kind::kAllToAll      ? Activity::kAllToAll
                                                                : Activity::kPermute;
    return collective(activity, op.group, bytes);
  }

  // The larger side is only room.
  Task operator()(const op::RaggedAllToAll& op) const {
    return collective(Activity::kAllToAll, op.group,
                      static_cast<double>(std::min(in_[0].type().bytes(), node_.types[0].bytes())));
  }

  Task operator()(const op::Transfer& op) const {
    Task task = transfer_task(op.to_host ? Activity::kToHost : Activity::kFromHost,
                              static_cast<double>(node_.types[0].bytes()));
    task.is_pipelined = manner_.pipelines_offloading;
    return task;
  }

 private:
  bool is_mosaic() const { return manner_.attention.kernel == xla::AttentionKernel::kMosaic; }

  Arithmetic arithmetic() const {
    if (in_[0].dtype() == DType::kBFloat16) return Arithmetic::kBFloat16;
    return manner_.is_exact ? Arithmetic::kExact : Arithmetic::kFloat32;
  }

  Arithmetic arithmetic_of(const op::Dot& op) const {
    if (op.is_exact) return Arithmetic::kExact;
    if (!manner_.is_xla || !is_scaled(op.left)) return arithmetic();
    return is_integer(op.left) ? Arithmetic::kInt8 : Arithmetic::kFloat8;
  }

  int64_t rows_of_group(double fill) const {
    return 1 + static_cast<int64_t>((static_cast<double>(in_[0].shape()[0].size) * fill - 1) /
                                    elements_of(in_[2]));
  }

  Task vector_work(double for_each) const {
    return {.name = fmt::format("{} {}", name_of(node_.op), node_.types[0].to_string()),
            .vector_operations = for_each * static_cast<double>(node_.types[0].shape.elements())};
  }

  Task over_operand(double for_each) const {
    Task task = vector_work(0);
    task.vector_operations = for_each * elements_of(in_[0]);
    return task;
  }

  Task products(std::vector<Matmul> all, Activity activity = Activity::kMatrix) const {
    Task task = vector_work(0);
    task.activity = activity;
    task.products = std::move(all);
    return task;
  }

  Task attention(const AttentionPattern& pattern, double of_keys, double of_values) const {
    const Shape& query = in_[0].shape();
    const int64_t block =
        is_mosaic() ? xla::mosaic_block_size(in_[0].type(), manner_.attention.query_block) : 64;
    const double heads = static_cast<double>(query[0].size * query[2].size) *
                         manner_.attention_imbalance *
                         xla::visited_share(manner_.row_length, block, pattern);
    return attention_matmuls(heads, of_keys, of_values);
  }

  // With so many matmuls over the keys' features, and so many over the values'.
  Task attention_matmuls(double heads, double of_keys, double of_values) const {
    const Shape& query = in_[0].shape();
    const int64_t keys = in_[1].shape()[1].size;
    return products(
        {{heads * of_keys, query[1].size, keys, query[3].size, arithmetic()},
         {heads * of_values, query[1].size, keys, in_[2].shape()[3].size, arithmetic()}},
        Activity::kAttention);
  }

  Task collective(Activity activity, const DeviceGroup& group, double bytes) const {
    Task task = transfer_task(activity, bytes, group);
    task.name += " over " + manner_.name_of_group(group);
    return task;
  }

  const Node& node_;
  const Tensors& in_;
  const Manner& manner_;
};

}  // namespace

Task transfer_task(Activity activity, double bytes, const DeviceGroup& group) {
  constexpr std::array kNames = {"all-reduce",          "all-gather", "reduce-scatter",
                                 "all-to-all",          "permute",    "copies to the host",
                                 "copies from the host"};
  const size_t place = static_cast<size_t>(activity) - static_cast<size_t>(Activity::kAllReduce);
  return {.activity = activity, .name = kNames.at(place), .bytes = bytes, .group = group};
}

double flops_of(const Task& task) {
  double flops = 0;
  for (const Matmul& product : task.products)
    flops +=
        2 * product.count * static_cast<double>(product.rows * product.columns * product.depth);
  return flops;
}

Task work_of(const Node& node, const Manner& manner) {
  return std::visit(Work(node, manner), node.op);
}

}  // namespace weft::plan
