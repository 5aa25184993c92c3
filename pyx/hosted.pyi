from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel
from packgrad.core.op import Op

@disjoint_base
class Hosted(Kernel): ...

def host(op: Op) -> Hosted | None: ...
