#include "schedule/cpu/templates.h"
#include "support/error.h"

namespace tenon::cpu {

void schedule_primitive(Sketch& /*sketch*/) { internal_error("no template"); }

}  // namespace tenon::cpu
