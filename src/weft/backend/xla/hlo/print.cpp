#include "weft/backend/xla/hlo/print.h"

#include <algorithm>
#include <limits>

#include "weft/backend/xla/hlo/builder.h"
#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft::xla {
namespace {

Values print_function(Hlo& hlo, const PrintOptions& options, const Function& function,
                      const Values& arguments);

// What only the data decides, as it usually is. `weft simulate` reads it from the compiler's dump.
std::string usual_work(const Node& node) {
  if (const auto* scan = node.as<op::Scan>(); scan != nullptr && scan->usual_steps)
    return fmt::format("(usual_steps={})", *scan->usual_steps);
  const auto* kernel = node.as<op::Kernel>();
  if (kernel == nullptr || !kernel->target.starts_with("__cudnn")) return "";
  return fmt::format("(usual_scores={:.0f})", kernel->usual_scores);
}

// XProf nests operations by the slashes in their names.
std::string profile_name(const Node& node) {
  const auto& [layer, pass] = node.provenance;
  if (layer.empty()) return usual_work(node);
  return fmt::format("{}/{}/{}{}", name_of(pass), join(split(layer, '.'), "/"), name_of(node.op),
                     usual_work(node));
}

Sizes positions(const Shape& part, const Shape& whole) {
  Sizes found;
  for (const Dim& dim : part) found.push_back(whole.index_of(dim.axis));
  return found;
}

std::string list(const Sizes& values) { return fmt::format("[{}]", fmt::join(values, ", ")); }

// XLA lists the innermost axis first.
std::string layout(Sizes outermost_first) {
  std::reverse(outermost_first.begin(), outermost_first.end());
  return fmt::format("dense<{}> : tensor<{}xindex>", list(outermost_first), outermost_first.size());
}

// Prints one node, given its operands.
struct NodePrinter {
  Values operator()(const op::Constant& op) { return {hlo.constant(op.type, op.values)}; }
  Values operator()(const op::Iota& /*op*/) { return {hlo.iota(type, 0)}; }
  Values operator()(const op::Convert& /*op*/) { return {hlo.convert(in[0], type.element)}; }
  Values operator()(const op::Reshape& /*op*/) { return {hlo.reshape(in[0], type.sizes)}; }
  Values operator()(const op::Label& /*op*/) { return in; }
  Values operator()(const op::StopGradient& /*op*/) { return in; }
  Values operator()(const op::Vary& /*op*/) { return in; }
  Values operator()(const op::Barrier& /*op*/) { return print_barrier(hlo, in); }
  Values operator()(const op::FoldIn& /*op*/) { return {print_fold_in(hlo, in[0], in[1])}; }
  Values operator()(const op::RandomUniform& op) { return {print_random_uniform(hlo, op, in)}; }
  Values operator()(const op::DeviceIndex& op) { return {print_device_index(hlo, op.group)}; }
  Values operator()(const op::Split& op) { return {print_split(hlo, op, shape(0), in[0])}; }
  Values operator()(const op::Collective& /*op*/) { return print_collective(hlo, node, in); }

  Values operator()(const op::RaggedAllToAll& /*op*/) {
    return {print_ragged_all_to_all(hlo, node, in)};
  }
  Values operator()(const op::TopK& op) { return {print_top_k(hlo, op.picks.size, in[0])}; }
  Values operator()(const op::SortOrder& /*op*/) { return {print_sort_order(hlo, in[0])}; }
  Values operator()(const op::GroupedDot& /*op*/) {
    return {print_grouped_matmul(hlo, node, in, precision())};
  }
  Values operator()(const op::GroupedOuter& /*op*/) { return (*this)(op::GroupedDot{}); }

  Values operator()(const op::RunningSum& op) {
    return {print_running_sum(hlo, shape(0).index_of(op.axis), op.reverse, in[0])};
  }

  Values operator()(const op::Elementwise& op) {
    static const std::map<Fn, const char*> kNames = {
        {Fn::kExp, "exponential"}, {Fn::kLog, "log"},           {Fn::kSqrt, "sqrt"},
        {Fn::kTanh, "tanh"},       {Fn::kSigmoid, "logistic"},  {Fn::kSin, "sine"},
        {Fn::kCos, "cosine"},      {Fn::kDivide, "divide"},     {Fn::kPower, "power"},
        {Fn::kAdd, "add"},         {Fn::kSubtract, "subtract"}, {Fn::kMultiply, "multiply"},
        {Fn::kMaximum, "maximum"}, {Fn::kMinimum, "minimum"},   {Fn::kToFloat, "convert"},
        {Fn::kSelect, "select"},   {Fn::kQuotient, "divide"},   {Fn::kRound, "round_nearest_even"}};
    if (op.fn == Fn::kBinade) return {print_binade(hlo, in[0])};
    if (op.fn == Fn::kLess || op.fn == Fn::kEqual)
      return {hlo.convert(hlo.compare(op.fn == Fn::kLess ? "LT" : "EQ", in[0], in[1]), "i32")};
    if (op.fn == Fn::kErfInv) return {hlo.op("chlo.erf_inv", in, type)};
    if (op.fn == Fn::kSelect) in[0] = hlo.convert(in[0], "i1");
    return {hlo.op(kNames.at(op.fn), in, type)};
  }

  Values operator()(const op::Broadcast& op) {
    const Shape kept = op.shape.only(shape(0).axes());
    if (kept != shape(0)) {
      in[0] = hlo.op("transpose", in, type.sized(kept.sizes()),
                     "permutation = " + array_attribute(positions(kept, shape(0))));
    }
    return {kept == op.shape ? in[0] : hlo.broadcast(in[0], type.sizes, positions(kept, op.shape))};
  }

  Values operator()(const op::Dot& op) {
    const DotAxes axes(shape(0), shape(1), op.axes);
    const auto of = [&](const Shape& part, int operand) {
      return list(positions(part, shape(operand)));
    };
    Type sums = type;
    if (is_scaled(op.left)) {
      in = {hlo.convert(in[0], element_of(op.left)), hlo.convert(in[1], element_of(op.right))};
      if (is_integer(op.left)) sums = sums.of("i32");
    }
    const Value product = hlo.op(
        "dot_general", in, sums,
        fmt::format("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, "
                    "rhs_batching_dimensions = {1}, "
                    "lhs_contracting_dimensions = {2}, rhs_contracting_dimensions = {3}>, "
                    "precision_config = [#stablehlo<precision {4}>, #stablehlo<precision {4}>]",
                    of(axes.batch, 0), of(axes.batch, 1), of(axes.contracted, 0),
                    of(axes.contracted, 1), op.is_exact ? "HIGHEST" : precision()));
    return {hlo.convert(product, type.element)};
  }

  Values operator()(const op::Encode& op) { return {print_encode(hlo, op.format, in[0])}; }
  Values operator()(const op::Decode& op) { return {print_decode(hlo, op.format, in[0])}; }

  Values operator()(const op::Reduce& op) {
    const Sizes axes = positions(shape(0).only(op.axes), shape(0));
    if (op.kind == op::Reduce::Kind::kLogSumExp) return {print_logsumexp(hlo, axes, in[0], type)};
    const bool is_sum = op.kind == op::Reduce::Kind::kSum;
    const DType dtype = is_float(node.types[0].dtype) ? DType::kFloat32 : DType::kInt32;
    const double least = is_float(dtype) ? -std::numeric_limits<double>::infinity()
                                         : std::numeric_limits<int32_t>::min();
    const Value initial = hlo.constant({dtype, {}}, {is_sum ? 0 : least});
    const std::string& element = initial.type.element;
    const Value reduced = hlo.op("reduce", {hlo.convert(in[0], element), initial}, type.of(element),
                                 "dimensions = " + array_attribute(axes),
                                 {hlo.combiner(is_sum ? "add" : "maximum", element)});
    return {hlo.convert(reduced, type.element)};
  }

  // XLA clamps an index that is out of range.
  Values operator()(const op::Gather& /*op*/) {
    const int rank = shape(1).rank();
    Sizes row = in[0].type.sizes;
    row[0] = 1;
    const Value picked = hlo.op(
        "gather", in, type,
        fmt::format(
            "dimension_numbers = #stablehlo.gather<offset_dims = {}, collapsed_slice_dims = [0], "
            "start_index_map = [0], index_vector_dim = {}>, slice_sizes = {}",
            list(range(rank, std::ssize(type.sizes))), rank, array_attribute(row)));
    const Value clamped =
        hlo.binary("minimum", hlo.binary("maximum", in[1], 0), shape(0)[0].size - 1);
    const Value is_in_range =
        hlo.broadcast(hlo.compare("EQ", clamped, in[1]), type.sizes, range(0, rank));
    return {hlo.op("select", {is_in_range, picked, hlo.splat(0, type)}, type)};
  }

  Values operator()(const op::ScatterAdd& op) {
    if (op.is_unique) return {scatter(hlo.combiner("add", type.element))};
    for (const int i : {0, 2}) in[i] = hlo.convert(in[i], "f32");
    return {hlo.convert(scatter(hlo.combiner("add", "f32")), type.element)};
  }

  // XLA makes a lone update a dynamic-update-slice, fuses that into each of its readers, and then
  // copies the whole table for them. So such an update is given twice.
  Values operator()(const op::Scatter& /*op*/) {
    if (shape(1).rank() > 0 && shape(1).elements() == 1) {
      for (const int i : {1, 2}) {
        Sizes twice = in[i].type.sizes;
        twice[0] = 2;
        in[i] = hlo.broadcast(in[i], twice, range(0, std::ssize(twice)));
      }
    }
    return {scatter(hlo.region(Types(2, scalar_type(type.element)), "return",
                               [](const Values& pair) { return Values{pair[1]}; }))};
  }

  Values operator()(const op::Slice& op) {
    const int axis = shape(0).index_of(op.window.axis);
    const std::optional<int64_t> start = known_start(op.window);
    return {start ? hlo.slice(in[0], axis, *start, op.window.size)
                  : hlo.slice(in[0], axis, in[1], op.window.size)};
  }

  Values operator()(const op::UpdateSlice& op) {
    const int axis = shape(0).index_of(op.axis);
    const std::optional<int64_t> start = known_start(shape(1)[axis]);
    if (start && is_zeros(node.inputs[0]))
      return {hlo.resize(in[1], axis, shape(0)[axis].size, *start)};
    return {hlo.update(in[0], axis, in[2], in[1])};
  }

  Values operator()(const op::Join& op) {
    return {hlo.op("concatenate", in, type,
                   fmt::format("dimension = {} : i64", shape(0).index_of(op.axis)))};
  }

  Values operator()(const op::Cut& op) {
    Values parts;
    int64_t start = 0;
    for (const Dim& part : op.parts) {
      parts.push_back(hlo.slice(in[0], shape(0).index_of(op.axis), start, part.size));
      start += part.size;
    }
    return parts;
  }

  Values operator()(const op::Transfer& op) {
    if (!options.has_host_memory) return in;
    return {hlo.op(
        "custom_call", in, type,
        fmt::format(R"(call_target_name = "annotate_device_placement", has_side_effect = true, )"
                    R"(mhlo.frontend_attributes = {{_xla_buffer_placement = "{}"}})",
                    op.to_host ? "pinned_host" : "device"))};
  }

  Values operator()(const op::Kernel& op) {
    Strings operand_layouts;
    for (const Tensor& operand : node.inputs)
      operand_layouts.push_back(layout(range(0, operand.shape().rank())));
    Types types;
    Strings layouts;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Shape& result = op.results[i].shape;
      types.push_back(tensor_type(op.results[i]));
      layouts.push_back(layout(positions(
          i < op.memory_orders.size() ? result.ordered(op.memory_orders[i]) : result, result)));
    }
    if (op.needs_workspace) {  // The compiler fills in its size.
      types.push_back({"tensor", {0}, "ui8"});
      layouts.push_back(layout({0}));
    }
    const std::string called =
        op.score_function ? fmt::format("called_computations = [@{}], ", define(*op.score_function))
                          : "";
    return hlo.emit(
        "custom_call", in, types,
        called + fmt::format("call_target_name = {}, backend_config = {}, api_version = 2 : "
                             "i32, operand_layouts = [{}], result_layouts = [{}]",
                             string_attribute(op.target), string_attribute(op.settings),
                             join(operand_layouts, ", "), join(layouts, ", ")));
  }

  Values operator()(const op::Scan& op) {
    return print_loop(hlo, node, in, [&](const Values& arguments) {
      return print_function(hlo, options, *op.body, arguments);
    });
  }

  template <typename Kind>
  Values operator()(const Kind& /*op*/) {
    fail("{} must be lowered before it is printed", Kind::kName);
  }

  const Shape& shape(int operand) const { return node.inputs[operand].shape(); }

  // Adds a function of one result to the module, and gives its name.
  std::string define(const Function& function) {
    Hlo own(hlo.replicas());
    Values arguments;
    Strings parameters;
    for (const Tensor& x : function.inputs) {
      const Value& value = arguments.emplace_back(own.fresh(tensor_type(x.type())));
      parameters.push_back(value.name + ": " + value.type.text());
    }
    const Value result = print_function(own, options, function, arguments)[0];
    std::string name = fmt::format("function{}", hlo.functions.size());
    hlo.functions[name] =
        fmt::format("func.func private @{0}({1}) -> {2} {{\n{3}return {4} : {2}\n}}\n", name,
                    join(parameters, ", "), result.type.text(), own.take_text(), result.name);
    return name;
  }

  Value scatter(const std::string& combiner) {
    const int rank = shape(1).rank();
    return hlo.op("scatter", in, in[0].type,
                  fmt::format("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = "
                              "{}, inserted_window_dims = [0], "
                              "scatter_dims_to_operand_dims = [0], index_vector_dim = {}>",
                              list(range(rank, shape(2).rank())), rank),
                  {combiner});
  }

  std::string precision() const {
    return in[0].type.element == "f32" ? options.precision : "DEFAULT";
  }

  std::optional<int64_t> known_start(const Dim& window) const {
    const auto* start = node.inputs.back().node().as<op::Constant>();
    if (start == nullptr) return std::nullopt;
    return std::clamp<int64_t>(static_cast<int64_t>(start->values[0]), 0,
                               shape(0).size(window.axis) - window.size);
  }

  Hlo& hlo;
  const PrintOptions& options;
  const Node& node;
  Values in;
  Type type = tensor_type(node.types[0]);  // Of the first result.
};

Values print_function(Hlo& hlo, const PrintOptions& options, const Function& function,
                      const Values& arguments) {
  std::unordered_map<Tensor, Value, TensorHash> printed;
  const auto values_of = [&](const Tensors& tensors) {
    Values values;
    for (const Tensor& tensor : tensors) values.push_back(printed.at(tensor));
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) printed[function.inputs[i]] = arguments[i];
  // XLA would put a reduce-scatter off until after a loop, and hold its whole operand meanwhile.
  Tensors scattered;
  const auto finish_scattering_before = [&](const Tensor& operand) {
    if (std::find(scattered.begin(), scattered.end(), operand) == scattered.end())
      scattered.push_back(operand);
    const Values passed = print_barrier(hlo, values_of(scattered));
    for (size_t i = 0; i < passed.size(); ++i) printed[scattered[i]] = passed[i];
    scattered.clear();
  };
  for (const Tensor& first : schedule(function.outputs)) {
    const Node& node = first.node();
    if (node.is<op::Input>()) continue;
    const auto* scan = node.as<op::Scan>();
    if (scan != nullptr && scan->reverse && scan->carries > 0 && !scattered.empty())
      finish_scattering_before(node.inputs[scan->constants]);
    const auto* collective = node.as<op::Collective>();
    if (collective != nullptr && collective->kind == op::Collective::Kind::kReduceScatter)
      scattered.push_back(first);
    std::string outer = hlo.name_operations(profile_name(node));
    const Values results =
        std::visit(NodePrinter{hlo, options, node, values_of(node.inputs)}, node.op);
    hlo.name_operations(std::move(outer));
    for (int i = 0; i < std::ssize(node.types); ++i) printed[first.sibling(i)] = results[i];
  }
  return values_of(function.outputs);
}

}  // namespace

// Sorted, so that the order holds for programs that other releases compiled.
Strings argument_names(const Program& program) {
  Strings names = program.input_names();
  std::sort(names.begin(), names.end());
  return names;
}

std::string print_module(const Program& program, const PrintOptions& options) {
  Hlo hlo(options.replicas);
  const Strings& outputs = program.output_names();
  const auto memory = [&](const std::string& name) {
    return fmt::format(
        R"(mhlo.memory_kind = "{}")",
        options.has_host_memory && program.is_on_host(name) ? "pinned_host" : "device");
  };
  std::map<std::string, Value> by_name;
  Strings parameters;
  for (const std::string& name : argument_names(program)) {
    const Value& value = by_name[name] = hlo.fresh(tensor_type(program.buffer_types().at(name)));
    const auto output = std::find(outputs.begin(), outputs.end(), name);
    parameters.push_back(
        fmt::format("{}: {} {{{}{}}} loc({})", value.name, value.type.text(), memory(name),
                    output == outputs.end()
                        ? ""
                        : fmt::format(", tf.aliasing_output = {} : i32", output - outputs.begin()),
                    string_attribute(name)));
  }
  Values arguments;
  for (const std::string& name : program.input_names()) arguments.push_back(by_name.at(name));

  const Values results = print_function(hlo, options, program.function(), arguments);
  Strings result_types;
  for (size_t i = 0; i < results.size(); ++i)
    result_types.push_back(fmt::format("{} {{{}}}", results[i].type.text(), memory(outputs[i])));
  std::string functions;
  for (const auto& [name, text] : hlo.functions) functions += text;
  // The prefix is the one that MaxText's dump_hlo keys look for.
  return fmt::format(
      "module @jit_{} attributes {{mhlo.num_partitions = 1 : i32, mhlo.num_replicas = {} : i32}} "
      "{{\n"
      "func.func public @main({}) -> ({}) {{\n{}return {} : {}\n}}\n{}}}\n",
      program.name().empty() ? "program" : program.name(), options.replicas,
      join(parameters, ",\n"), join(result_types, ",\n"), hlo.take_text(), name_list(results),
      type_list(types_of(results)), functions);
}

}  // namespace weft::xla
