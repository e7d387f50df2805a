#include "support/error.h"

namespace tenon {

Error Error::with(Remedy remedy) const {
  Error result = *this;
  result.remedy_ = std::make_shared<const Remedy>(std::move(remedy));
  return result;
}

}  // namespace tenon
