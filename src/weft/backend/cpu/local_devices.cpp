#include "weft/backend/cpu/local_devices.h"

#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {

LocalDevices::LocalDevices(Processes& processes, int count, int threads_each)
    : threads_each_(threads_each), links_(processes, count) {
  for (int index = 0; index < count; ++index)
    seats_.emplace_back(int64_t{processes.rank()} * count + index, links_);
}

void LocalDevices::run(int64_t workspace_bytes, FunctionRef<void(int, Device&, std::byte*)> work) {
  for (Seat& seat : seats_) {
    if (seat.workspace.size() >= workspace_bytes) continue;
    seat.workspace = Pages(workspace_bytes);
    seat.placement.apply_to(seat.workspace);
  }
  std::once_flag first_failure;
  std::exception_ptr failure;
  const auto run_one = [&](int index) {
    try {
      set_thread_count(threads_each_);
      const PlacedThreads placed(seats_[index].placement);
      const FlushDenormals flush;
      work(index, seats_[index].device, seats_[index].workspace.data());
    } catch (...) {
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
      links_.cut();
    }
  };
  std::vector<std::future<void>> others;
  for (int index = 1; index < count(); ++index)
    others.push_back(seats_[index].worker.submit([&, index] { run_one(index); }));
  run_one(0);
  for (std::future<void>& other : others) other.get();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weft::cpu
