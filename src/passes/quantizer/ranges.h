#pragma once

#include "passes/quantizer/rounding.h"

namespace tenon::quantizer {

/// Fixed scales for a tensor's uint8 codes. A value is `(code - zero) * scale * gains[channel]`.
///
/// Layers take the gains into their weights. A channel that is smaller than the rest then has finer
/// steps, and its weights coarser ones. Between two layers that is cross-layer equalisation (Nagel
/// et al., 2019), and before one it is SmoothQuant (Xiao et al., 2022).
struct Range {
  std::vector<float> gains;
  float scale = 1;
  int zero = 0;
  /// Estimates of the root mean square error, over the standard deviation: in the tensor itself,
  /// and in the results of the layers that read it.
  double own_error = 0;
  double layers_error = 0;
};

/// The weights of a layer that reads the tensor, and the largest magnitude of their codes.
struct Reader {
  const WeightMatrix& weights;
  int limit;
};

/// Gives each channel its magnitude, as a share of the largest, to the power of `strength`.
std::vector<float> gains_for(const Statistics& statistics, double strength);

/// Searches gains and ranges for those that add least error to the readers' results. A narrower
/// range has finer steps, and clips more.
Range choose_range(const Statistics& statistics, const std::vector<Reader>& readers);

}  // namespace tenon::quantizer
