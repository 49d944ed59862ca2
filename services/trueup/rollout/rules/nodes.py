"""A pool's nodes, and the answers to questions about them, which are kept as the nodes change.

A rule asks `nodes.where(has_failed)` in place of looping over the pool. The first time, that tests
every node. After that it tests only the nodes that have changed.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVarTuple

from trueup.rollout.rules.pool_node import PoolNode

Args = TypeVarTuple("Args")
Place = tuple[Any, ...]
"""What a node is sorted by. It ends with the node's name."""

ANSWERS_KEPT = 64
SORT_AGAIN_FROM = 5000
"""After this many changes, if that is a quarter of the pool, an answer is made afresh."""


class Selection:
    """Some of a pool's nodes, in order."""

    def __init__(self, nodes: Mapping[str, PoolNode]) -> None:
        self._nodes = nodes
        self.places: list[Place] = []

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, position: int) -> PoolNode:
        return self._nodes[self.places[position][-1]]

    def __iter__(self) -> Iterator[PoolNode]:
        return (self._nodes[place[-1]] for place in self.places)

    def names(self) -> set[str]:
        return {place[-1] for place in self.places}


def _by_name(node: PoolNode) -> Place:
    return node.place_by_name


def _every(node: PoolNode) -> bool:
    return True


class Nodes:
    """A pool's nodes, with a cached answer to each question that has been asked about them.

    A question is a function and its arguments, and is recognised by comparing those. So the
    function must be a named one that reads nothing but the node and the arguments, and the
    arguments must never change.
    """

    def __init__(self, nodes: Iterable[PoolNode] = ()) -> None:
        self.by_name = {node.name: node for node in nodes}
        self._answers: list[_Answer] = []

    def __len__(self) -> int:
        return len(self.by_name)

    def __iter__(self) -> Iterator[PoolNode]:
        return iter(self.where(_every))

    def where(self, test: Callable[[PoolNode, *Args], bool], *args: *Args) -> Selection:
        """The nodes that pass the test, in order of name."""
        return self.grouped(test, *args).get(True) or Selection(self.by_name)

    def grouped(
        self,
        label: Callable[[PoolNode, *Args], Hashable],
        *args: *Args,
        order: Callable[[PoolNode], Place] = _by_name,
    ) -> Mapping[Any, Selection]:
        """The nodes by their label. Those whose label is False are left out."""
        question = label, args, order
        for position, answer in enumerate(self._answers):
            if answer.question == question:
                del self._answers[position]
                break
        else:
            answer = _Answer(question, self.by_name)
            del self._answers[:-ANSWERS_KEPT]
        self._answers.append(answer)
        return answer.updated()

    def put(self, node: PoolNode) -> None:
        self.by_name[node.name] = node
        self._note(node.name)

    def remove(self, name: str) -> None:
        del self.by_name[name]
        self._note(name)

    def forget_answers(self) -> None:
        """Call this after changing the nodes in place."""
        self._answers = []

    def _note(self, name: str) -> None:
        most = max(SORT_AGAIN_FROM, len(self.by_name) // 4)
        for answer in self._answers:
            if answer.changed is not None:
                answer.changed.add(name)
                if len(answer.changed) > most:
                    answer.changed = None


_Question = tuple[Callable[..., Hashable], tuple[object, ...], Callable[[PoolNode], Place]]


class _Answer:
    def __init__(self, question: _Question, nodes: Mapping[str, PoolNode]) -> None:
        self.question = question
        self.changed: set[str] | None = None
        """The nodes to look at again, or None for all of them."""
        self._nodes = nodes
        self._groups: dict[Hashable, Selection] = {}
        self._labels: dict[str, Hashable] = {}
        self._places: dict[str, Place] = {}
        """Each node's sort key. To save memory, it stays empty when the order is by name."""

    def updated(self) -> Mapping[Hashable, Selection]:
        if self.changed is None:
            self._groups, self._labels, self._places = {}, {}, {}
            for node in self._nodes.values():
                self._add(node, list.append)
            for group in self._groups.values():
                group.places.sort()
        for name in self.changed or ():
            self._remove(name)
            if name in self._nodes:
                self._add(self._nodes[name], insort)
        self.changed = set()
        return self._groups

    def _add(self, node: PoolNode, insert: Callable[[list[Place], Place], None]) -> None:
        label_of, args, order = self.question
        if (label := label_of(node, *args)) is False:
            return
        if label not in self._groups:
            self._groups[label] = Selection(self._nodes)
        self._labels[node.name], place = label, order(node)
        if order is not _by_name:
            self._places[node.name] = place
        insert(self._groups[label].places, place)

    def _remove(self, name: str) -> None:
        if (label := self._labels.pop(name, False)) is False:
            return
        places = self._groups[label].places
        del places[bisect_left(places, self._places.pop(name, (name,)))]
        if not places:
            del self._groups[label]
