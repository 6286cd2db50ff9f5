#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// What one rendering may spend. Templates and messages may both come from strangers.
namespace weft::jinja {

inline constexpr size_t kMaxTemplateBytes = 1 << 20;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr int kMaxNesting = 100;       // Of tags and brackets, and of lists and dicts.
inline constexpr int kMaxSyntaxHeight = 400;  // Each operator of a chain adds one.
inline constexpr int kMaxRecursion = 1000;    // Tags and expressions in progress.
inline constexpr int64_t kMaxSteps = 20'000'000;
inline constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
inline constexpr size_t kMaxItems = 1'000'000;
inline constexpr size_t kMaxStringBytes = 32 << 20;
inline constexpr int64_t kMaxHeldBytes = 256 << 20;

// Each thread has a budget of its own, which this fills again.
void renew_budget();
void spend_steps(size_t steps);
// By this thread, from all its budgets.
int64_t steps_ever_spent();
inline void spend_on_copy(size_t bytes) { spend_steps(1 + bytes / 256); }
inline void spend_on_scan(size_t bytes) { spend_steps(1 + bytes / 8); }

void check_string_size(size_t bytes);
void check_item_count(size_t count);
// Appends within the limits.
void append(std::string& text, std::string_view more);

// Memory that counts against the budget while this lives.
class HeldBytes {
 public:
  HeldBytes() = default;
  HeldBytes(const HeldBytes&) = delete;
  ~HeldBytes();

  void add(size_t bytes);

 private:
  int64_t bytes_ = 0;
};

// One level of a recursion, while this lives.
class Level {
 public:
  Level(int& depth, int limit, std::string_view what);
  Level(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

}  // namespace weft::jinja
