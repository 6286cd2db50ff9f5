#include "weft/jinja/limits.h"

#include "weft/base/error.h"

namespace weft::jinja {
namespace {

thread_local int64_t spent_steps = 0;
thread_local int64_t earlier_steps = 0;
thread_local int64_t held_bytes = 0;

}  // namespace

void renew_budget() {
  earlier_steps += spent_steps;
  spent_steps = held_bytes = 0;
}

int64_t steps_ever_spent() { return earlier_steps + spent_steps; }

void spend_steps(size_t steps) {
  spent_steps += static_cast<int64_t>(steps);
  if (spent_steps > kMaxSteps) fail("rendering takes more than the limit of {} steps", kMaxSteps);
}

void check_string_size(size_t bytes) {
  if (bytes > kMaxStringBytes)
    fail("a text is longer than the limit of {} MiB", kMaxStringBytes >> 20);
}

void check_item_count(size_t count) {
  if (count > kMaxItems) fail("a list is longer than the limit of {} items", kMaxItems);
}

void append(std::string& text, std::string_view more) {
  check_string_size(text.size() + more.size());
  spend_on_copy(more.size());
  text += more;
}

HeldBytes::~HeldBytes() { held_bytes -= bytes_; }

void HeldBytes::add(size_t bytes) {
  bytes_ += static_cast<int64_t>(bytes);
  held_bytes += static_cast<int64_t>(bytes);
  if (held_bytes > kMaxHeldBytes)
    fail("rendering needs more than the limit of {} MiB of memory", kMaxHeldBytes >> 20);
}

Level::Level(int& depth, int limit, std::string_view what) : depth_(depth) {
  if (depth >= limit) fail("{} deeper than the limit of {} levels", what, limit);
  ++depth;
}

}  // namespace weft::jinja
