"""The child process that translates a model with Keras's PyTorch back end."""

import sys
from pathlib import Path

from tenon._frontends.keras import answer_parent

answer_parent(Path(sys.argv[1]))
