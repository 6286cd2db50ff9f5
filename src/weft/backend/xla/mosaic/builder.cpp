#include "weft/backend/xla/mosaic/builder.h"

#include <fmt/format.h>

#include <bit>
#include <limits>

#include "weft/backend/xla/hlo/builder.h"
#include "weft/io/digest.h"

namespace weft::xla {
namespace {

// A compiler upgrades a module from the version that it states, and refuses one later than its own.
// So this is the first in which these operations have their present form.
constexpr int kDialectVersion = 13;

Type vector_of(const Value& block) {
  return {"vector", block.type.sizes, block.type.element.substr(0, block.type.element.find(','))};
}

Type memory(Sizes sizes, const std::string& element, const char* space) {
  return {"memref", std::move(sizes), fmt::format("{}, #tpu.memory_space<{}>", element, space)};
}

void define(Mosaic& mosaic, const std::string& name, const Types& arguments, const Types& results,
            const Mlir::Body& body, const std::string& attributes) {
  mosaic.emit("func.func", {}, {},
              fmt::format("sym_name = \"{}\", function_type = ({}) -> ({}){}", name,
                          type_list(arguments), type_list(results), attributes),
              {mosaic.region(arguments, "func.return", body)});
}

}  // namespace

Value Mosaic::integer(int64_t value, const char* type) {
  return op("arith.constant", {}, {.element = type}, fmt::format("value = {} : {}", value, type));
}

Value Mosaic::splat(double value, const Type& type) {
  return op("arith.constant", {}, type,
            fmt::format("value = dense<0x{:08X}> : {}",
                        std::bit_cast<uint32_t>(static_cast<float>(value)), type.text()));
}

Value Mosaic::broadcast(const Value& x, const Sizes& sizes) {
  return x.type.sizes == sizes ? x : op("vector.broadcast", {x}, x.type.sized(sizes));
}

Value Mosaic::reshaped(const Value& x, const Sizes& sizes) {
  return x.type.sizes == sizes ? x : op("vector.shape_cast", {x}, x.type.sized(sizes));
}

Value Mosaic::arith(const std::string& operation, const Value& a, const Value& b) {
  return op("arith." + operation, {a, broadcast(b, a.type.sizes)}, a.type);
}

Value Mosaic::math(const std::string& function, const Value& x) {
  return op("math." + function, {x}, x.type);
}

Value Mosaic::compare(int predicate, const Value& a, const Value& b) {
  return op("arith.cmpi", {a, broadcast(b, a.type.sizes)}, a.type.of("i1"),
            fmt::format("predicate = {} : i64", predicate));
}

Value Mosaic::select(const Value& condition, const Value& if_true, double if_false) {
  return op("arith.select", {condition, if_true, splat(if_false, if_true.type)}, if_true.type);
}

Value Mosaic::narrowed(const Value& x, const std::string& element) {
  return x.type.element == element ? x : op("arith.truncf", {x}, x.type.of(element));
}

Value Mosaic::transposed(const Value& x) {
  return op("tpu.transpose", {x}, x.type.sized({x.type.sizes[1], x.type.sizes[0]}),
            "permutation = array<i64: 1, 0>");
}

Value Mosaic::as_column(const Value& row, int64_t width) {
  const int64_t length = row.type.sizes[1];
  const Value tile = transposed(broadcast(row, {kLanes, length}));
  return width == kLanes ? tile
                         : op("tpu.concatenate", Values(width / kLanes, tile),
                              tile.type.sized({length, width}), "dimension = 1 : i32");
}

Value Mosaic::reduce_rows(const std::string& kind, const Value& x) {
  const Type flat = x.type.sized({x.type.sizes[1]});
  const Value initial = splat(kind == "add" ? 0 : -std::numeric_limits<double>::infinity(), flat);
  return reshaped(op("vector.multi_reduction", {x, initial}, flat,
                     fmt::format("kind = #vector.kind<{}>, reduction_dims = array<i64: 0>", kind)),
                  {1, flat.sizes[0]});
}

Value Mosaic::product(const Value& a, int a_axis, const Value& b, int b_axis) {
  const Type result = {"vector", {a.type.sizes[1 - a_axis], b.type.sizes[1 - b_axis]}, "f32"};
  return op("tpu.matmul", {a, b, splat(0, result)}, result,
            fmt::format("dimension_numbers = #tpu.dot_dimension_numbers<[{0}], [{1}], [{2}], "
                        "[{3}], [0, {2}, 1, {3}], [], []>, transpose_lhs_hint = false{4}",
                        a_axis, b_axis, 1 - a_axis, 1 - b_axis,
                        is_exact_ && a.type.element == "f32"
                            ? ", precision = #tpu.contract_precision<fp32>"
                            : ""));
}

Value Mosaic::load(const Value& block) {
  const Sizes& sizes = block.type.sizes;
  Values operands(1 + sizes.size(), integer(0, "index"));
  operands[0] = block;
  return reshaped(op("vector.load", operands, vector_of(block)), {sizes.end() - 2, sizes.end()});
}

void Mosaic::store(const Value& block, const Value& x) {
  const Sizes& sizes = block.type.sizes;
  Values operands(2 + sizes.size(), integer(0, "index"));
  operands[0] = reshaped(narrowed(x, vector_of(block).element), sizes);
  operands[1] = block;
  emit("tpu.vector_store", operands, {},
       fmt::format(
           "add = false, operandSegmentSizes = array<i32: 1, 1, {}, 0>, strides = array<i32>",
           sizes.size()));
}

Value Mosaic::look_up(const Value& table, const Value& index) {
  return op("memref.load", {table, op("arith.index_cast", {index}, {.element = "index"})},
            index.type);
}

void Mosaic::when(const Value& condition, const std::function<void()>& body) {
  const std::string then = region({}, "scf.yield", [&](const Values&) {
    body();
    return Values();
  });
  emit("scf.if", {condition}, {}, "",
       {then, region({}, "scf.yield", [](const Values&) { return Values(); })});
}

op::Kernel MosaicKernel::call() const {
  Mosaic mosaic(is_exact);
  const Type index = {.element = "i32"};
  Types point(grid.size(), index);
  point.push_back(memory({table_size}, "i32", "smem"));
  Types arguments = point;
  std::vector<Window> windows = inputs;
  windows.insert(windows.end(), outputs.begin(), outputs.end());
  Strings described;
  int64_t bytes = 0;
  for (const Window& window : windows) {
    arguments.push_back(memory(window.block, tensor_type(window.array).element, "vmem"));
    described.push_back(fmt::format("{{transform_indices = @index_{}, window_bounds = {}}}",
                                    described.size(), array_attribute(window.block)));
    bytes += window.array.bytes();
  }
  for (const Sizes& sizes : scratch) arguments.push_back(memory(sizes, "f32", "vmem"));
  Strings semantics(grid.size(), "#tpu.dimension_semantics<arbitrary>");
  std::fill_n(semantics.begin(), parallel_axes, "#tpu.dimension_semantics<parallel>");

  const auto main = [&](const Values& all) {
    const auto blocks = all.begin() + std::ssize(point);
    body(mosaic, {all.begin(), blocks}, {blocks, all.end()});
    return Values();
  };
  define(mosaic, name, arguments, {}, main,
         fmt::format(", dimension_semantics = [{}], iteration_bounds = {}, scalar_prefetch = 1 : "
                     "i64, scratch_operands = {} : i64, "
                     "tpu.core_type = #tpu.core_type<tc>, window_params = [{}]",
                     join(semantics, ", "), array_attribute(grid), scratch.size(),
                     join(described, ", ")));
  for (size_t i = 0; i < windows.size(); ++i) {
    define(
        mosaic, fmt::format("index_{}", i), point, Types(windows[i].block.size(), index),
        [&](const Values& at) { return windows[i].index(mosaic, at); }, "");
  }

  const std::string module =
      fmt::format("module @{} attributes {{stable_mosaic.version = {} : i64}} {{\n{}}}\n", name,
                  kDialectVersion, mosaic.take_text());
  op::Kernel kernel = {
      "tpu_custom_call",
      fmt::format(
          R"({{"custom_call_config": {{"body": "{}", "serialization_format": 1, "needs_layout_passes": true, )"
          R"("cost_estimate": {{"flops": {}, "bytes_accessed": {}}}}}}})",
          to_base64(module), flops, bytes)};
  for (const Window& window : outputs) kernel.results.push_back(window.array);
  return kernel;
}

}  // namespace weft::xla
