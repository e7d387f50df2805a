"""The `tenon` command."""

import sys
import traceback

from tenon._cli.commands import app
from tenon._errors import Error, InternalError

FAULT_OF_MODEL = 1
FAULT_OF_TENON = 70


def main() -> None:
    try:
        app(prog_name="tenon")
    except InternalError as error:
        print(f"tenon: internal error, please report it: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
    except (Error, MemoryError) as error:
        print(f"tenon: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_MODEL)
    except Exception:
        traceback.print_exc()
        print("tenon: internal error, please report it", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
