#pragma once

#include <map>
#include <optional>

#include "weft/graph/node.h"
#include "weft/plan/workload.h"

namespace weft::plan {

// How a value would be computed from those that are stored.
struct Recipe {
  struct Step {
    double vector_operations = 0;
    double indexed_rows = 0;
  };

  double bytes_read() const;
  // Takes in what computing `share` of the other's value needs.
  void add(const Recipe& other, double share = 1);

  std::map<int, double> reads;    // Bytes, by value.
  std::map<int64_t, Step> steps;  // By the order of the node.
  const Node* product = nullptr;
  bool has_tanh = false;  // Which takes a GPU longer to compute again than to read.
};

// What collectives must share to travel as one.
struct CollectiveKind {
  Activity activity;
  DeviceGroup group;
  DType dtype;

  bool operator==(const CollectiveKind&) const = default;
};

// A task while fusion may still change it.
struct Kernel {
  // Takes on the work of another of its kind.
  void absorb(const Kernel& other);

  Task task;  // Less what the recipe reads and computes.
  Recipe recipe;
  int64_t turn = 0;
  int64_t elements = 0;       // Of its one loop, if a GPU could run others' work in that loop.
  bool sums_rows = false;     // It adds along its operand's innermost axis.
  bool reads_a_part = false;  // Of its operand, which is not the part that a sibling reads.
  bool waits = false;         // Until just before its first reader.
  bool is_fence = false;      // A backward loop, which no earlier all-reduce may be put off past.
  std::optional<CollectiveKind> combines_as;
};

// The values and kernels of a body, as fusion finds them.
class BodyDraft {
 public:
  explicit BodyDraft(std::vector<Value> inputs)
      : values(std::move(inputs)), ready_(values.size()) {}

  int add_value(const Value& value);
  // It runs in its turn, or as soon after as its operands are there.
  void add(Kernel kernel);
  // Gives the value that it writes.
  int add_copy(std::string_view name, const TensorType& type, Recipe from, const Value& to,
               int64_t turn);
  // Of a buffer that the reader's result will own.
  void add_zero_fill(const TensorType& type, Kernel& reader);

  // In order.
  std::vector<Kernel> take_kernels();

  std::vector<Value> values;

 private:
  std::vector<int64_t> ready_;  // The turn in which each value is written.
  std::vector<Kernel> kernels_;
};

Task task_of(Kernel kernel);

}  // namespace weft::plan
