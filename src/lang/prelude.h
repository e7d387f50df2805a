#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// The declarations that every program sees.
const Program& prelude();

const Definition& prelude_function(std::string_view name);
const DataType& list_type();
const DataType& option_type();

}  // namespace tenon::lang
