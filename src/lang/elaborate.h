#pragma once

#include "graph/module.h"
#include "import/bindings.h"
#include "lang/syntax.h"

namespace tenon::lang {

/// Type-checks a program, and builds graphs for its entries and all that they call. A binding
/// applies to each entry that has an input of its name.
Module elaborate(const Program& program, const Bindings& bindings);

}  // namespace tenon::lang
