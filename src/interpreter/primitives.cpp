#include "interpreter/primitives.h"

#include "support/error.h"

namespace tenon {

Tensor evaluate(const Primitive& /*primitive*/, const std::vector<Tensor>& /*inputs*/) {
  internal_error("no routine");
}

}  // namespace tenon
