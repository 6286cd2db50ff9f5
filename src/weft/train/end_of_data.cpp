#include "weft/train/end_of_data.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft {
namespace {

// An epoch's last batch may be all but empty.
int64_t epochs_for_all_steps(const EndOfDataOptions& options, int64_t steps) {
  return ceil_div(options.steps * options.epochs, std::max<int64_t>(1, steps - 1));
}

}  // namespace

void require_warmup_ends(const EndOfDataOptions& options, int64_t steps) {
  if (steps >= options.steps || steps > options.warmup_steps || options.may_end_in_warmup) return;
  fail(
      "{} lasts {} step(s), which is inside the warm-up of {} that {} gives, so the learning rate "
      "never reaches its peak. Leave out steps and learning_rate_schedule_steps, and they follow "
      "from the data; or set num_epoch={}",
      options.cited_data, steps, options.warmup_steps, options.cited_schedule,
      epochs_for_all_steps(options, steps));
}

void report_end_of_data(const EndOfDataOptions& options, int64_t first_step, int64_t step) {
  if (step == 0)
    fail("{}: {}", options.cited_data,
         options.cited_example_length.empty()
             ? "every document is empty"
             : "there is no example with an answer within " + options.cited_example_length);
  if (step == first_step) {
    log_info("nothing to train: the data ended after {} steps; raise num_epoch={} to go on", step,
             options.epochs);
  } else if (options.steps_follow_data) {
    log_detail("the data ended after {} steps", step);
  } else {
    require_warmup_ends(options, step);
    log_warning("the data ended after {} of {} steps; set num_epoch={} to train for them all", step,
                options.steps, epochs_for_all_steps(options, step));
  }
}

}  // namespace weft
