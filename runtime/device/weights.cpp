// A driver limits the size of one allocation, on Vulkan to as little as 1 GB. So the weights lie in
// banks, each of which holds some neighbouring weights whole.

#include "runtime/device/weights.h"

#include "runtime/device/driver.h"

namespace tenon::runtime {
namespace {

struct Bank {
  int64_t offset;
  char* address;
};

driver::List<Bank> banks;

}  // namespace

void upload_weights(const DeviceProgram& program) {
  // A weight may be empty, and then start after the end.
  const auto offset_of = [&](int64_t weight) {
    const bool is_inside =
        weight < program.weight_count && program.weight_offsets[weight] < program.weight_bytes;
    return is_inside ? program.weight_offsets[weight] : program.weight_bytes;
  };
  int64_t most_bytes = int64_t{256} << 20;
  for (int64_t first = 0; first < program.weight_count && !driver::has_failed();) {
    const int64_t offset = offset_of(first);
    int64_t end = first + 1;
    while (end < program.weight_count && offset_of(end + 1) - offset <= most_bytes) ++end;
    const int64_t bytes = offset_of(end) - offset;
    char* address = driver::allocate(bytes + int64_t{kCacheLine});
    if (address != nullptr && banks.add({offset, address})) {
      if (bytes > 0) driver::upload(address, program.weights + offset, bytes);
      first = end;
    } else if (address == nullptr && end > first + 1 && bytes > 0) {
      most_bytes = bytes / 2;
    } else {
      if (address != nullptr) driver::release(address);
      driver::fail("the GPU has no room for a weight of %lld bytes, after %lld of all the %lld",
                   static_cast<long long>(bytes), static_cast<long long>(offset),
                   static_cast<long long>(program.weight_bytes));
    }
  }
}

void release_weights() {
  for (const Bank& bank : banks) driver::release(bank.address);
  banks.clear();
}

}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C function cannot be inside it.

void* tenon_device_weight(int64_t offset) {
  const Bank* bank = banks.end() - 1;
  while (bank->offset > offset) --bank;
  return bank->address + (offset - bank->offset);
}
