#include "weft/backend/cpu/local_devices.h"

#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {

LocalDevices::LocalDevices(Processes& processes, int count, int threads_each)
    : threads_each_(threads_each), links_(processes, count) {
  for (int index = 0; index < count; ++index)
    slots_.emplace_back(int64_t{processes.rank()} * count + index, links_);
}

void LocalDevices::run(int64_t workspace_bytes, FunctionRef<void(int, Device&, std::byte*)> work) {
  for (Slot& slot : slots_) {
    if (slot.workspace.size() >= workspace_bytes) continue;
    slot.workspace = Pages(workspace_bytes);
    slot.placement.apply_to(slot.workspace);
  }
  std::once_flag first_failure;
  std::exception_ptr failure;
  const auto run_one = [&](int index) {
    try {
      links_.guard([&] {
        set_thread_count(threads_each_);
        const PlacedThreads placed(slots_[index].placement);
        const FlushDenormals flush;
        work(index, slots_[index].device, slots_[index].workspace.data());
      });
    } catch (...) {
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
      slots_[index].device.drain();
    }
  };
  std::vector<std::future<void>> others;
  for (int index = 1; index < count(); ++index)
    others.push_back(slots_[index].worker.submit([&, index] { run_one(index); }));
  run_one(0);
  for (std::future<void>& other : others) other.get();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weft::cpu
