#include "support/mosaic_interpreter.h"

#include <openssl/evp.h>
#include <re2/re2.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft::testing {
namespace {

using Sizes = std::vector<int64_t>;

struct Array {
  Sizes sizes;
  Values values;

  Array(Sizes shape = {}, float fill = NAN)
      : sizes(std::move(shape)),
        values(std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()), fill) {}
};

struct Operation {
  std::string result;
  std::string name;
  Strings operands;
  std::string tail;  // Its attributes and types.
  // Of its first region.
  Strings arguments;
  std::vector<Sizes> argument_sizes;
  std::vector<Operation> body;
};

Strings matches(const std::string& text, const char* pattern) {
  re2::StringPiece rest(text);
  const RE2 expression(pattern);
  Strings found;
  for (std::string part; RE2::FindAndConsume(&rest, expression, &part);) found.push_back(part);
  return found;
}

Sizes numbers(const std::string& text) {
  Sizes found;
  for (const std::string& digits : matches(text, R"((\d+))")) found.push_back(std::stoll(digits));
  return found;
}

Sizes sizes_in(const std::string& type) {
  const Strings found = matches(type, R"(<((?:\d+x)+))");
  return found.empty() ? Sizes() : numbers(found.back());
}

std::vector<Operation> parse(const Strings& lines, size_t& at) {
  std::vector<Operation> block;
  while (!lines[at].starts_with('}')) {
    const std::string& line = lines[at++];
    Operation& op = block.emplace_back();
    std::string operands;
    if (!RE2::FullMatch(line, R"re((?:(%\d+) = )?"stable_mosaic\.([\w.]+)"\((.*?)\)(.*))re",
                        &op.result, &op.name, &operands, &op.tail))
      fail("cannot read {}", line);
    op.operands = matches(operands, R"((%\d+))");
    if (!op.tail.ends_with("({")) continue;
    op.arguments = matches(lines[at], R"((%\d+))");
    for (const std::string& type : matches(lines[at++], R"(%\d+: ([^%]*))"))
      op.argument_sizes.push_back(sizes_in(type));
    op.body = parse(lines, at);
    if (lines[at] == "}, {") parse(lines, at += 2);
    op.tail = lines[at++];
  }
  return block;
}

float apply(const Operation& op, bool is_equality, float a, float b, float c) {
  static const std::map<std::string, std::function<float(float, float)>> kBinary = {
      {"arith.addi", std::plus()},
      {"arith.addf", std::plus()},
      {"arith.muli", std::multiplies()},
      {"arith.mulf", std::multiplies()},
      {"arith.subf", std::minus()},
      {"arith.divf", std::divides()},
      {"arith.andi", std::logical_and()},
      {"arith.divsi", [](float x, float y) { return std::trunc(x / y); }},
      {"arith.maximumf", [](float x, float y) { return x > y || std::isnan(x) ? x : y; }},
      {"math.exp", [](float x, float) { return std::exp(x); }},
      {"math.tanh", [](float x, float) { return std::tanh(x); }},
      {"math.log", [](float x, float) { return std::log(x); }}};
  if (op.name == "arith.select") return a != 0 ? b : c;
  if (op.name == "arith.cmpi") return (is_equality ? a == b : a <= b) ? 1 : 0;
  return kBinary.at(op.name)(a, b);
}

Array transposed(const Array& x) {
  Array y({x.sizes[1], x.sizes[0]});
  for (int64_t i = 0; i < std::ssize(x.values); ++i)
    y.values[i % x.sizes[1] * x.sizes[0] + i / x.sizes[1]] = x.values[i];
  return y;
}

Array product(const Operation& op, Array a, Array b, Array sum) {
  const Sizes axes = numbers(matches(op.tail, R"(dot_dimension_numbers<(\[\d\], \[\d\]))").at(0));
  if (axes[0] == 0) a = transposed(a);
  if (axes[1] == 1) b = transposed(b);
  for (int64_t i = 0; i < a.sizes[0]; ++i) {
    for (int64_t k = 0; k < a.sizes[1]; ++k) {
      for (int64_t j = 0; j < b.sizes[1]; ++j)
        sum.values[i * b.sizes[1] + j] +=
            a.values[i * a.sizes[1] + k] * b.values[k * b.sizes[1] + j];
    }
  }
  return sum;
}

class Machine {
 public:
  // Gives what the block returns. The arguments are left as it changed them.
  std::vector<Array> call(const Operation& function, std::vector<Array>& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) values_[function.arguments.at(i)] = arguments[i];
    for (const Operation& op : function.body) step(op);
    for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = values_.at(function.arguments[i]);
    std::vector<Array> results;
    for (const std::string& name : function.body.back().operands)
      results.push_back(values_.at(name));
    return results;
  }

  int64_t products = 0;

 private:
  void step(const Operation& op) {
    if (op.name == "tpu.vector_store")
      values_.at(op.operands[1]).values = values_.at(op.operands[0]).values;
    if (op.name == "scf.if" && values_.at(op.operands[0]).values[0] != 0) {
      for (const Operation& inner : op.body) step(inner);
    }
    if (!op.result.empty()) values_[op.result] = evaluate(op);
  }

  Array evaluate(const Operation& op) {
    const Sizes sizes = sizes_in(op.tail.substr(op.tail.rfind("->")));
    if (op.name == "arith.constant") {
      const std::string text = matches(op.tail, R"(value = (?:dense<)?(\w+))").at(0);
      return {sizes, sizes.empty() ? std::stof(text)
                                   : std::bit_cast<float>(
                                         static_cast<uint32_t>(std::stoul(text, nullptr, 16)))};
    }
    const auto in = [&](size_t i) -> const Array& {
      return values_.at(op.operands[std::min(i, op.operands.size() - 1)]);
    };
    const Values& x = in(0).values;
    if (op.name == "memref.load") return {{}, x.at(static_cast<size_t>(in(1).values[0]))};
    if (op.name == "tpu.transpose") return transposed(in(0));
    if (op.name == "tpu.matmul") {
      ++products;
      return product(op, in(0), in(1), in(2));
    }
    Array y(sizes);
    if (op.name == "vector.multi_reduction") {
      const Operation combine = {
          .name = op.tail.find("kind<add>") == std::string::npos ? "arith.maximumf" : "arith.addf"};
      y = in(1);
      for (size_t i = 0; i < x.size(); ++i)
        y.values[i % sizes[0]] = apply(combine, false, y.values[i % sizes[0]], x[i], 0);
    } else if (op.name == "tpu.concatenate") {
      const int64_t width = in(0).sizes[1];
      for (int64_t i = 0; i < std::ssize(y.values); ++i)
        y.values[i] = in(i % sizes[1] / width).values[i / sizes[1] * width + i % width];
    } else if (contains(
                   {"vector.load", "vector.shape_cast", "vector.broadcast", "arith.index_cast"},
                   op.name)) {
      for (size_t i = 0; i < y.values.size(); ++i) y.values[i] = x[i % x.size()];
    } else {
      const bool is_equality = op.tail.find("predicate = 0") != std::string::npos;
      if (op.name == "arith.cmpi" && !is_equality &&
          op.tail.find("predicate = 3") == std::string::npos)
        fail("cannot compare so: {}", op.tail);
      const Values& second = in(1).values;
      const Values& third = in(2).values;
      for (size_t i = 0; i < x.size(); ++i)
        y.values[i] = apply(op, is_equality, x[i], second[i], third[i]);
    }
    return y;
  }

  std::map<std::string, Array> values_;
};

// Where each of a block's elements lies in its array.
Sizes places(const Shape& array, const Sizes& block, const std::vector<Array>& index) {
  Sizes found = {0};
  for (int axis = 0; axis < array.rank(); ++axis) {
    const int64_t start = static_cast<int64_t>(index.at(axis).values[0]) * block.at(axis);
    if (start < 0 || start + block[axis] > array[axis].size)
      fail("a block lies outside {}", array.to_string());
    Sizes longer;
    for (const int64_t outer : found) {
      for (int64_t i = 0; i < block[axis]; ++i)
        longer.push_back(outer * array[axis].size + start + i);
    }
    found = longer;
  }
  return found;
}

std::vector<Operation> functions_of(const op::Kernel& kernel) {
  const std::string body = parse_json(kernel.settings)["custom_call_config"]["body"];
  std::string text(body.size(), '\0');
  EVP_DecodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(body.data()),
                  static_cast<int>(body.size()));
  size_t line = 1;
  return parse(split(text, '\n'), line);
}

}  // namespace

KernelRun interpret_mosaic(const op::Kernel& kernel, const std::vector<Shape>& shapes,
                           const std::vector<Values>& operands) {
  const std::vector<Operation> functions = functions_of(kernel);
  const Operation& main = functions[0];
  const Sizes grid = numbers(matches(main.tail, "iteration_bounds = array<i64:([^>]*)").at(0));
  const auto parallel = std::ssize(matches(main.tail, "(<parallel>)"));
  const int64_t shared_points = std::ssize(Array({grid.begin() + parallel, grid.end()}).values);
  const size_t first_block = grid.size() + 1;
  const size_t inputs = operands.size() - 1;

  Machine machine;
  KernelRun run;
  for (const TensorType& type : kernel.results)
    run.results.emplace_back(type.shape.elements(), NAN);
  std::vector<Array> arguments(main.arguments.size());
  std::vector<Sizes> held(functions.size() - 1);
  for (int64_t point = 0; point < std::ssize(Array(grid).values); ++point) {
    // Another core may take these points, with nothing of the earlier ones.
    for (size_t i = 0; point % shared_points == 0 && i < arguments.size(); ++i)
      arguments[i] = Array(main.argument_sizes[i]);
    for (int64_t axis = std::ssize(grid) - 1, rest = point; axis >= 0; rest /= grid[axis--])
      arguments[axis].values = {static_cast<float>(rest % grid[axis])};
    arguments[grid.size()].values = operands[0];

    for (size_t window = 0; window < held.size(); ++window) {
      std::vector<Array> at(arguments.begin(),
                            arguments.begin() + static_cast<int64_t>(first_block));
      Array& block = arguments[first_block + window];
      const Shape& array =
          window < inputs ? shapes[1 + window] : kernel.results[window - inputs].shape;
      const Sizes now = places(array, block.sizes, machine.call(functions[1 + window], at));
      if (now != std::exchange(held[window], now)) block = Array(block.sizes);
      for (size_t i = 0; window < inputs && i < now.size(); ++i)
        block.values[i] = operands[1 + window][now[i]];
    }
    machine.call(main, arguments);
    for (size_t window = inputs; window < held.size(); ++window) {
      for (size_t i = 0; i < held[window].size(); ++i)
        run.results[window - inputs][held[window][i]] = arguments[first_block + window].values[i];
    }
  }
  run.products = machine.products;
  return run;
}

}  // namespace weft::testing
