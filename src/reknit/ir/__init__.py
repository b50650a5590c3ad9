"""The intermediate representation: types, primitives, programs, a printer and a verifier."""

from reknit.ir.nodes import *  # noqa: F403
from reknit.ir.primitives import *  # noqa: F403
from reknit.ir.sizes import *  # noqa: F403
from reknit.ir.storage import *  # noqa: F403
from reknit.ir.text import *  # noqa: F403
from reknit.ir.verifier import *  # noqa: F403
