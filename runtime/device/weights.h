#pragma once

#include "runtime/abi.h"

namespace tenon::runtime {

/// Copies the weights to the device, where `tenon_device_weight` finds them, or fails.
void upload_weights(const DeviceProgram& program);
/// The caller has waited for the device.
void release_weights();

}  // namespace tenon::runtime
