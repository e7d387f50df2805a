#pragma once

#include "graph/module.h"
#include "import/bindings.h"
#include "lang/syntax.h"

namespace tenon::lang {

/// The program's entries and all that they call, checked and as graphs. A binding applies to each
/// entry that has an input of its name.
Module elaborate(const Program& program, const Bindings& bindings);

}  // namespace tenon::lang
