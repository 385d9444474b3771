"""When each node of an ATen graph runs. Fused work has the even stages, and library calls the odd ones between."""

import itertools
import math
import operator

import torch
from torch import fx

from onepass.pytorch.analysis import Analysis, mutates
from onepass.pytorch.aten.table import Role, operators
from onepass.pytorch.lowering import UPDATE, unfit_tensors
from onepass.pytorch.metadata import SYMBOLIC, example, is_tensor

MOST_CHAINED_PRODUCTS = 2
SIZES = frozenset(operators("sym_size.int sym_numel.default sym_stride.int sym_storage_offset.default"))


class Stages:
    """Views and arithmetic on sizes have no stage. They are made wherever they are needed."""

    def __init__(self, graph: fx.Graph, analysis: Analysis) -> None:
        self.of: dict[fx.Node, int] = {}
        self._analysis = analysis
        self._chains: dict[fx.Node, int] = {}
        """How many products of its own stage lead to each value, one after another."""
        nodes = [node for node in graph.nodes if node.op == "call_function"]
        last = list(itertools.takewhile(mutates, reversed(nodes)))
        self.is_functional = sum(map(mutates, nodes)) == len(last)
        """Whether every write to an input comes at the end, so that all other work may move."""
        self.updates = set(last) if self._can_fuse(last) else set()
        self._assign_earliest(nodes)
        if self.is_functional:
            self._delay_preparations(nodes)

    def _can_fuse(self, writes: list[fx.Node]) -> bool:
        """Updates see the inputs as they were before any of them."""
        if any(x.target is not UPDATE or x.users or unfit_tensors(x) or len(x.all_input_nodes) != 2 for x in writes):
            return False
        targets, sources = ({self._analysis.base(x.all_input_nodes[side]) for x in writes} for side in (0, 1))
        is_plain = all(x.all_input_nodes[0].op == "placeholder" for x in writes) and len(targets) == len(writes)
        return is_plain and targets.isdisjoint(sources) and len({example(x).device for x in targets}) == 1

    def _assign_earliest(self, nodes: list[fx.Node]) -> None:
        # The first stage at which a value can be read within a region, and the first at which it is in memory.
        inside: dict[fx.Node, int] = {}
        outside: dict[fx.Node, int] = {}
        latest = last_write = last_effect = 0
        for node in nodes:
            role = self._analysis.roles.get(node)
            within, stored = (max((at.get(x, 0) for x in node.all_input_nodes), default=0) for at in (inside, outside))
            if role is Role.VIEW:
                inside[node], outside[node] = within, stored
            elif _is_arithmetic(node):
                inside[node], outside[node] = _even(stored), stored
            elif role or node in self.updates:
                stage = _even(max(within, last_write) if role else max(within, latest))
                stage = self.of[node] = self._with_room_for(node, stage)
                inside[node], outside[node] = stage + 2 * (role is Role.FILTER), stage + 1
            else:
                after = latest if mutates(node) else last_effect if _has_effects(node) else 0
                stage = self.of[node] = max(stored, last_write, after) | 1
                inside[node], outside[node] = stage + 1, stage
                last_write = stage if mutates(node) else last_write
                last_effect = stage if _has_effects(node) else last_effect
            latest = max(latest, self.of.get(node, 0))

    def _with_room_for(self, node: fx.Node, stage: int) -> int:
        """A longer chain of products than one kernel holds is cut, so that a deep model's layers share their plans."""
        operands = [x for x in map(self._analysis.base, node.all_input_nodes) if self.of.get(x) == stage]
        is_product = self._analysis.roles.get(node) is Role.PRODUCT and node.target is not operator.getitem
        own = is_product * (1 if is_tensor(node) else MOST_CHAINED_PRODUCTS)  # Attention is two.
        chain = own + max((self._chains[x] for x in operands), default=0)
        fits = chain <= MOST_CHAINED_PRODUCTS and self._analysis.stored_image(node) not in operands
        self._chains[node] = chain if fits else own
        return stage if fits else stage + 2

    def _delay_preparations(self, nodes: list[fx.Node]) -> None:
        """Work on the inputs alone waits until it is needed, and so joins its users' region."""
        needed: dict[fx.Node, float] = {}
        images = set(map(self._analysis.stored_image, nodes))
        for node in reversed(nodes):
            deadline = min((needed.get(user, math.inf) for user in node.users), default=math.inf)
            if self._analysis.roles.get(node) is Role.VIEW:
                needed[node] = deadline
                continue
            is_free = (
                self.of.get(node) == 0
                and not self._chains[node]
                and node not in images
                and is_tensor(node)
                and node.target is not operator.getitem
            )
            if is_free and deadline < math.inf and self._analysis.roles.get(node) is not Role.FILTER:
                self.of[node] = int(deadline)
            needed[node] = self.of.get(node, 0) & ~1


def _even(stage: int) -> int:
    return stage + stage % 2


def _is_arithmetic(node: fx.Node) -> bool:
    if node.target in SIZES:
        return True
    is_python = not isinstance(node.target, torch._ops.OperatorBase) and node.target is not operator.getitem
    return is_python and isinstance(example(node), (*SYMBOLIC, int, float))


def _has_effects(node: fx.Node) -> bool:
    """Such calls keep their order. Random numbers are then those of eager mode."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target is not operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return is_random or node.target.namespace not in ("aten", "prims") or node.is_impure()
