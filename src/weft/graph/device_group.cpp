#include "weft/graph/device_group.h"

namespace weft {

int64_t DeviceGroup::size() const {
  int64_t members = 1;
  for (const Digit& digit : digits) members *= digit.size;
  return members;
}

int64_t DeviceGroup::index_of(int64_t device) const {
  int64_t index = 0;
  for (const Digit& digit : digits) index = index * digit.size + device / digit.stride % digit.size;
  return index;
}

int64_t DeviceGroup::member(int64_t device, int64_t index) const {
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    device += (index % digit->size - device / digit->stride % digit->size) * digit->stride;
    index /= digit->size;
  }
  return device;
}

}  // namespace weft
