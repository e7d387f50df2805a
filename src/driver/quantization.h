#pragma once

#include "driver/options.h"

namespace tenon::driver {

/// Applies `precision="int8"` and `weights=` to a module of formulas, and warns where that makes it
/// slower. With `Settings::observes`, it adds the outputs for calibration instead.
void quantize_module(Module& module, const Settings& settings, ConstantCache& constants);

}  // namespace tenon::driver
