#include "driver/growth.h"

#include <algorithm>
#include <numeric>

namespace tenon::driver {
namespace {

constexpr int64_t kBytesOfALargeModel = 2'000'000'000;
/// In a large model, at most a tenth of the bytes of weights may be stored in a larger form.
constexpr int64_t kShareDivisor = 10;

void list_constants(const Graph& graph, Integers& sizes) {
  for (const Node& node : graph.nodes) {
    if (const auto* constant = node.as<Tensor>()) sizes.push_back(std::ssize(constant->bytes()));
    for (const auto& body : node.bodies) list_constants(*body, sizes);
  }
}

}  // namespace

GrowthLimit::GrowthLimit(const FusedModule& module) {
  Integers sizes;
  for (const FusedModule::Member& member : module.members)
    list_constants(member.fused.graph, sizes);
  const int64_t total = std::reduce(sizes.begin(), sizes.end());
  if (total < kBytesOfALargeModel) return;
  std::ranges::sort(sizes);
  auto next = sizes.begin();
  for (int64_t room = total / kShareDivisor; *next <= room; ++next) room -= *next;
  too_large_ = *next;
}

bool GrowthLimit::allows(const Kernel& kernel) const {
  return std::ranges::none_of(kernel.buffers, [&](const KernelBuffer& buffer) {
    return buffer.role == KernelBuffer::Role::Constant &&
           buffer.size.bounds().low * byte_size(buffer.dtype) >= too_large_;
  });
}

}  // namespace tenon::driver
